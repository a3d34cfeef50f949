use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// Zeroed, page-aligned memory taken straight from the operating system.
///
/// Unlike a `Vec`, a request that cannot be met is an error, and Linux backs it with huge pages,
/// which take one fault where small pages take 512.
#[derive(Debug)]
pub struct Pages(MmapMut);

impl Pages {
    /// Maps `bytes` bytes.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let map = MmapMut::map_anon(bytes)?;
        // Only advice: a kernel without huge pages refuses it, and the memory works all the same.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
