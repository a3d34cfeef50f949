//! The driver's compiled shaders, kept from process to process where the backend allows it.

use std::path::Path;

use crate::backend::CacheFile;

/// Each new expression adds a shader, and a driver never drops one. A larger cache starts anew.
const MOST_BYTES: usize = 32 << 20;

pub(super) struct SavedPipelines {
    cache: wgpu::PipelineCache,
    file: CacheFile,
    saved_bytes: usize,
}

impl SavedPipelines {
    pub fn load(folder: &Path, adapter: &wgpu::AdapterInfo, device: &wgpu::Device) -> Option<Self> {
        let has_caches = device.features().contains(wgpu::Features::PIPELINE_CACHE);
        let key = wgpu::util::pipeline_cache_key(adapter).filter(|_| has_caches)?;
        let file = CacheFile::new(folder, ("pipelines", "bin"), key);
        let data = file.load().filter(|data| data.len() <= MOST_BYTES);
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: the checksum shows that the data is what `get_data` gave for an adapter with this key.
        let cache = unsafe { device.create_pipeline_cache(&descriptor) };
        Some(Self { cache, file, saved_bytes: data.map_or(0, |data| data.len()) })
    }

    pub fn cache(&self) -> &wgpu::PipelineCache {
        &self.cache
    }

    /// Shaders that cannot be kept are compiled again.
    pub fn save(&mut self) {
        if let Some(data) = self.cache.get_data().filter(|data| data.len() != self.saved_bytes) {
            self.saved_bytes = data.len();
            let _ = self.file.save(&data);
        }
    }
}
