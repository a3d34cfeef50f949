use compute_bridge::{Bridge, BridgeOptions, Budget, Device, Element};

/// A bridge with an open GPU, or `None` where there is none and none is required.
pub fn gpu_bridge(options: impl Into<BridgeOptions>) -> Option<Bridge> {
    let bridge = Bridge::new(options.into());
    match bridge.open_gpu() {
        Ok(_) => Some(bridge),
        Err(cause) if std::env::var_os("GEMMDB_REQUIRE_GPU").is_some_and(|value| value == "1") => {
            panic!("GEMMDB_REQUIRE_GPU is set, but {cause}")
        }
        Err(cause) => {
            eprintln!("skipping GPU checks: {cause}");
            None
        }
    }
}

/// The GPU's budget of that name.
pub fn budget(bridge: &Bridge, name: &str) -> Budget {
    bridge
        .budgets()
        .into_iter()
        .find(|budget| (budget.name, budget.device) == (name, Device::Gpu))
        .unwrap()
}

/// Waits for another thread to make `condition` true.
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let mut attempts = 0..20_000;
    assert!(attempts.any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        condition()
    }));
}

/// A seeded xorshift generator.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 >> 11
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.next() as usize % bound
    }

    /// Values in [-1, 1) that use every bit of `T`, so that any narrowing shows.
    pub fn values<T: Element>(&mut self, len: usize) -> Vec<T> {
        (0..len).map(|_| T::rounded(self.next() as f64 / (1u64 << 52) as f64 - 1.0)).collect()
    }
}
