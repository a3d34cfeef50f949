use super::adapters::Adapter;
use super::options::GpuOptions;
use super::receipts::RING_BYTES;
use crate::tensor::Dtype;

/// Shaders index with u32, and some drivers with i32.
const LARGEST_BINDING_BYTES: u64 = i32::MAX as u64;
/// Below this a budget has no room for staging and one block of each operand.
pub(crate) const LEAST_BUDGET_BYTES: usize = 16 << 10;
const LARGEST_STAGING_BYTES: usize = 16 << 20;
/// In each direction.
pub(super) const STAGING_BUFFERS: usize = 3;
/// lavapipe silently ends a thread's loops once they have made 65,535 turns between them. Work that
/// can be cut is kept below this on every device.
pub(crate) const MOST_TURNS: usize = 60_000;
/// The depth that a tiled product reaches within those turns, even if none of its loops is unrolled.
pub(crate) const DEEPEST_TILE: usize = 4096;

/// What one job may use.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    binding_bytes: usize,
    pub(crate) workgroups: usize,
    pub(crate) workgroup_threads: usize,
    pub(crate) workgroup_memory_bytes: usize,
    pub(crate) has_f64: bool,
    pub(crate) has_matrix_units: bool,
    /// Whether NaN and the infinities come out as IEEE 754 says. Fast-math compilers break that.
    pub(crate) keeps_nan: bool,
    /// Whether f64 quotients and square roots are correctly rounded. Vulkan does not promise that.
    pub(crate) divides_exactly: bool,
    ends_long_loops: bool,
    pub(crate) budget_bytes: usize,
}

impl Limits {
    /// A stand-in for forecasts about a card that is not open yet.
    pub(crate) const TYPICAL: Self = Self {
        binding_bytes: LARGEST_BINDING_BYTES as usize,
        workgroups: u16::MAX as usize,
        workgroup_threads: 1024,
        workgroup_memory_bytes: 48 << 10,
        has_f64: true,
        has_matrix_units: true,
        keeps_nan: true,
        divides_exactly: true,
        ends_long_loops: false,
        budget_bytes: usize::MAX,
    };

    pub(super) fn of(device: &wgpu::Device, adapter: &Adapter, options: &GpuOptions) -> Self {
        let (offered, features) = (device.limits(), device.features());
        let binding_bytes = offered
            .max_storage_buffer_binding_size
            .min(offered.max_buffer_size)
            .min(LARGEST_BINDING_BYTES);
        let lowered =
            |limit: usize, option: Option<usize>| option.map_or(limit, |wanted| wanted.min(limit));
        Self {
            binding_bytes: lowered(binding_bytes as usize, options.max_binding_bytes),
            workgroups: lowered(
                offered.max_compute_workgroups_per_dimension as usize,
                options.max_workgroups,
            )
            .max(1),
            workgroup_threads: offered
                .max_compute_invocations_per_workgroup
                .min(offered.max_compute_workgroup_size_x) as usize,
            workgroup_memory_bytes: offered.max_compute_workgroup_storage_size as usize,
            has_f64: features.contains(wgpu::Features::SHADER_F64),
            has_matrix_units: features.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
            keeps_nan: true,
            divides_exactly: features.contains(wgpu::Features::SHADER_F64),
            ends_long_loops: adapter.is_software,
            budget_bytes: 0,
        }
    }

    pub(crate) fn within(self, budget_bytes: usize) -> Self {
        Self { budget_bytes, ..self }
    }

    pub(crate) fn computes_in(&self, dtype: Dtype) -> bool {
        match dtype {
            Dtype::F32 | Dtype::U32 => true,
            Dtype::F64 => self.has_f64,
            Dtype::U64 => false,
        }
    }

    /// Whether an operand of this size is worth keeping. A larger one would leave its kernel no
    /// scratch, and so push out its own start.
    pub(crate) fn can_keep(&self, bytes: usize) -> bool {
        bytes < self.room() / 8 * 7
    }

    /// What staging leaves of the budget.
    fn room(&self) -> usize {
        self.budget_bytes.saturating_sub(STAGING_BUFFERS * (2 * self.staging_bytes() + RING_BYTES))
    }

    /// For work that cannot be cut, in which a thread's loops make that many `turns`.
    pub(crate) fn loop_obstacle(&self, turns: usize) -> Option<&'static str> {
        (self.ends_long_loops && turns > MOST_TURNS)
            .then_some("a software adapter would cut its loops short")
    }

    /// The size of each staging buffer. Together they take under a fifth of the budget.
    pub(super) fn staging_bytes(&self) -> usize {
        power_of_two_within(self.budget_bytes / 32).min(LARGEST_STAGING_BYTES)
    }

    /// The largest buffer of which `count` fit in the budget at once, beside staging.
    ///
    /// It is a power of two, so that blocks, and with them the order of sums, do not follow every
    /// change in the card's free memory. Sixteen bytes hold one value of anything that is bound.
    pub(crate) fn buffer_bytes(&self, count: usize) -> usize {
        // A scratch buffer may be a quarter larger than was asked for.
        power_of_two_within(self.room() / count / 5 * 4).min(self.binding_bytes).max(16) / 16 * 16
    }
}

fn power_of_two_within(bytes: usize) -> usize {
    1 << bytes.max(1).ilog2()
}
