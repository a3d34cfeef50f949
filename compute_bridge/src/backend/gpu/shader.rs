//! WGSL files, specialised by a few declarations and compiled once.

use std::fmt::Display;
use std::hash::{Hash, Hasher};

use hashlink::LruCache;

use super::Queue;
use super::saved_pipelines::SavedPipelines;
use crate::tensor::{Dtype, Result};

/// Each new expression in a query makes a shader, and a process may run for months.
const MOST_PIPELINES: usize = 512;

/// The text of a shader: the host's declarations, then WGSL files with one entry point, `main`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Shader {
    declarations: String,
    files: &'static [&'static str],
    /// How many of the first bindings it writes.
    outputs: usize,
}

/// It is looked up for each dispatch, so its files are not read.
impl Hash for Shader {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.declarations.hash(state);
        self.files.iter().for_each(|file| file.len().hash(state));
    }
}

impl Shader {
    /// Declares `Real` and `REAL_BYTES`.
    pub fn new(dtype: Dtype, files: &'static [&'static str]) -> Self {
        let shader = Self { declarations: String::new(), files, outputs: 1 };
        let shader = if dtype == Dtype::F64 { shader.with_f64() } else { shader };
        shader.alias("Real", dtype).number("REAL_BYTES", dtype.bytes())
    }

    pub fn with_f64(self) -> Self {
        self.enable("wgpu_f64")
    }

    pub fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    pub fn enable(mut self, extensions: &str) -> Self {
        let directive = format!("enable {extensions};\n");
        if !self.declarations.contains(&directive) {
            self.declarations.insert_str(0, &directive);
        }
        self
    }

    pub fn source(&self) -> String {
        self.declarations.clone() + &self.files.concat()
    }

    /// The first clause of the file with its entry point, which says what it does.
    pub fn title(&self) -> &'static str {
        let file = self.files.iter().find(|file| file.contains("@compute"));
        let clause = file.and_then(|file| file.split([',', ':', '\n']).next());
        clause.unwrap_or_default().trim_matches(['/', ' ', '.'])
    }

    pub fn alias(mut self, name: &str, type_name: impl Display) -> Self {
        self.declarations += &format!("alias {name} = {type_name};\n");
        self
    }

    pub fn number(mut self, name: &str, value: usize) -> Self {
        self.declarations += &format!("const {name} = {value}u;\n");
        self
    }

    /// Adds declarations that were generated, or chosen at run time.
    pub fn code(mut self, wgsl: &str) -> Self {
        self.declarations += wgsl;
        self
    }

    pub fn flag(mut self, name: &str, value: bool) -> Self {
        self.declarations += &format!("const {name} = {value};\n");
        self
    }
}

pub(super) struct Pipelines {
    compiled: LruCache<Shader, wgpu::ComputePipeline>,
    checked: bool,
    pub saved: Option<SavedPipelines>,
}

impl Pipelines {
    pub fn new(checked: bool, saved: Option<SavedPipelines>) -> Self {
        Self { compiled: LruCache::new(MOST_PIPELINES), checked, saved }
    }

    pub fn clear(&mut self) {
        self.compiled.clear();
    }

    pub fn get(
        &mut self,
        queue: &Queue,
        shader: &Shader,
        bindings: usize,
        param_bytes: usize,
    ) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = self.compiled.get(shader) {
            return Ok(pipeline.clone());
        }
        let device = &queue.device;
        let source = wgpu::ShaderSource::Wgsl(shader.source().into());
        let checks = if self.checked {
            wgpu::ShaderRuntimeChecks::checked()
        } else {
            wgpu::ShaderRuntimeChecks::unchecked()
        };
        // SAFETY: the shaders are our own. Every loop in them ends, and every index and divisor
        // follows from shapes and CSR entries that the constructors of the operations validated.
        let module = unsafe {
            device.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label: None, source },
                checks,
            )
        };

        let counts = [shader.outputs, bindings - shader.outputs];
        let cache = self.saved.as_ref().map(SavedPipelines::cache);
        let pipeline = pipeline(device, (&module, cache), counts, param_bytes, self.checked);
        queue.check()?;
        self.compiled.insert(shader.clone(), pipeline.clone());
        Ok(pipeline)
    }
}

pub(super) fn bind_group<'a>(
    device: &wgpu::Device,
    pipeline: &wgpu::ComputePipeline,
    resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
) -> wgpu::BindGroup {
    let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &Vec::from_iter((0..).zip(resources).map(entry)),
    })
}

/// Every binding is a storage buffer, and the outputs come first.
pub(super) fn pipeline(
    device: &wgpu::Device,
    (module, cache): (&wgpu::ShaderModule, Option<&wgpu::PipelineCache>),
    [outputs, inputs]: [usize; 2],
    param_bytes: usize,
    zeroes_memory: bool,
) -> wgpu::ComputePipeline {
    let entry = |binding| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: binding as usize >= outputs },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..(outputs + inputs) as u32).map(entry).collect();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    });
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&group)],
        immediate_size: param_bytes as u32,
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&layout),
        module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: zeroes_memory,
        },
        cache,
    })
}
