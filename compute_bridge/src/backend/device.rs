use std::fmt;
use std::time::Duration;

/// Where a kernel runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// The host's cores.
    Cpu,
    /// A graphics adapter.
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

/// The time and traffic of each part of an operation. On the CPU there is only the kernel.
///
/// Where blocks stream through the GPU, the parts overlap, and these are the host's waits for each.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Phases {
    /// Copying operands to the device.
    pub upload: Duration,
    /// Computing, with the operands in place.
    pub kernel: Duration,
    /// Copying the result back.
    pub download: Duration,
    /// Compiling shaders.
    pub compile: Duration,
    /// Resting, to hold a power or a heat budget.
    pub paced: Duration,
    /// The size of the operands that were not on the device yet.
    pub bytes_uploaded: usize,
    /// The size of the result that came back from the device.
    pub bytes_downloaded: usize,
}

impl Phases {
    pub(crate) fn add(&mut self, other: &Self) {
        self.upload += other.upload;
        self.kernel += other.kernel;
        self.download += other.download;
        self.compile += other.compile;
        self.paced += other.paced;
        self.bytes_uploaded += other.bytes_uploaded;
        self.bytes_downloaded += other.bytes_downloaded;
    }

    pub(crate) fn total(&self) -> Duration {
        self.upload + self.kernel + self.download + self.compile + self.paced
    }
}
