//! Linux's hwmon and powercap, whose values are whole numbers in files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Reading, Sensor};

const CPU_THERMOMETERS: [&str; 3] = ["coretemp", "k10temp", "cpu_thermal"];
/// k10temp gives no limit for AMD's Zen processors, most of which slow down at 95 °C.
const ZEN_LIMIT: i64 = 95_000;

#[derive(Debug, Default)]
pub(super) struct Sysfs {
    counters: Vec<EnergyCounter>,
    microwatts: Option<PathBuf>,
    /// Each in thousandths of a degree, with its limit.
    thermometers: Vec<(PathBuf, Option<i64>)>,
    card: Option<PathBuf>,
    is_integrated: bool,
}

/// Microjoules that start again from 0 at `range`.
#[derive(Debug)]
struct EnergyCounter {
    path: PathBuf,
    range: u64,
    last: AtomicU64,
    total: AtomicU64,
}

impl Sysfs {
    pub fn of_cpu(root: &Path) -> Option<Self> {
        // A package's count includes its parts', and the `mmio` zones repeat the packages.
        let is_package = |zone: &PathBuf| {
            !zone.file_name().is_some_and(|name| name.to_string_lossy().contains("mmio"))
                && text(&zone.join("name")).is_some_and(|name| name.starts_with("package"))
        };
        let counter = |zone: PathBuf| {
            EnergyCounter::new(zone.join("energy_uj"), number(&zone.join("max_energy_range_uj")))
        };
        let is_cpu = |chip: &PathBuf| {
            text(&chip.join("name")).is_some_and(|name| CPU_THERMOMETERS.contains(&&*name))
        };
        let counters =
            entries(&root.join("class/powercap")).filter(is_package).filter_map(counter).collect();
        let thermometers = entries(&root.join("class/hwmon"))
            .filter(is_cpu)
            .flat_map(|chip| thermometers(&chip))
            .collect();
        Self { counters, thermometers, ..Self::default() }.if_readable()
    }

    pub fn of_card(root: &Path, pci_bus_id: &str, is_integrated: bool) -> Option<Self> {
        let card = root.join("bus/pci/devices").join(pci_bus_id);
        let chip = entries(&card.join("hwmon")).next()?;
        let draws = ["power1_input", "power1_average"].map(|name| chip.join(name));
        Self {
            counters: EnergyCounter::new(chip.join("energy1_input"), None).into_iter().collect(),
            microwatts: draws.into_iter().find(|path| number::<u64>(path).is_some()),
            thermometers: thermometers(&chip),
            card: Some(card),
            is_integrated,
        }
        .if_readable()
    }

    fn if_readable(self) -> Option<Self> {
        (self.read() != Reading::default()).then_some(self)
    }
}

impl Sensor for Sysfs {
    fn source(&self) -> &'static str {
        if self.card.is_some() { "hwmon" } else { "powercap and hwmon" }
    }

    fn read(&self) -> Reading {
        let microjoules: Option<u64> = self.counters.iter().map(EnergyCounter::read).sum();
        let read = |(path, limit): &(PathBuf, Option<i64>)| Some((number::<i64>(path)?, *limit));
        let temperatures: Vec<_> = self.thermometers.iter().filter_map(read).collect();
        let degrees = |thousandths: i64| thousandths as f64 / 1e3;
        Reading {
            joules: microjoules
                .filter(|_| !self.counters.is_empty())
                .map(|micro| micro as f64 / 1e6),
            watts: self.microwatts.as_deref().and_then(number::<f64>).map(|micro| micro / 1e6),
            celsius: temperatures.iter().map(|&(now, _)| now).max().map(degrees),
            headroom_celsius: temperatures
                .iter()
                .filter_map(|&(now, limit)| Some(limit? - now))
                .min()
                .map(degrees),
        }
    }

    fn free_bytes(&self) -> Option<u64> {
        let free = |heap: &str| {
            let card = self.card.as_ref()?;
            let bytes = |amount| number::<u64>(&card.join(format!("mem_info_{heap}_{amount}")));
            bytes("total")?.checked_sub(bytes("used")?)
        };
        // An APU's VRAM is only a small carve-out. It also maps host memory, of which half is left alone.
        let mapped = free("gtt").filter(|_| self.is_integrated).unwrap_or(0);
        Some(free("vram")? + mapped / 2)
    }
}

impl EnergyCounter {
    fn new(path: PathBuf, range: Option<u64>) -> Option<Self> {
        let last = AtomicU64::new(number(&path)?);
        Some(Self { path, range: range.unwrap_or(0), last, total: AtomicU64::new(0) })
    }

    fn read(&self) -> Option<u64> {
        let now = number(&self.path)?;
        let last = self.last.swap(now, Ordering::Relaxed);
        let used = now.checked_sub(last).unwrap_or(now + self.range.saturating_sub(last));
        Some(self.total.fetch_add(used, Ordering::Relaxed) + used)
    }
}

fn thermometers(chip: &Path) -> Vec<(PathBuf, Option<i64>)> {
    let usual_limit = text(&chip.join("name")).filter(|name| name == "k10temp").map(|_| ZEN_LIMIT);
    let thermometer = |path: PathBuf| {
        let name = path
            .file_name()?
            .to_str()?
            .strip_suffix("_input")
            .filter(|name| name.starts_with("temp"))?;
        let limit =
            ["crit", "max"].iter().find_map(|kind| number(&chip.join(format!("{name}_{kind}"))));
        Some((path, limit.filter(|&limit| limit > 0).or(usual_limit)))
    };
    entries(chip).filter_map(thermometer).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    text(path)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, folder: &str, files: &[(&str, &str)]) {
        fs::create_dir_all(root.join(folder)).unwrap();
        for (name, text) in files {
            fs::write(root.join(folder).join(name), format!("{text}\n")).unwrap();
        }
    }

    #[test]
    fn packages_are_counted_once_and_across_a_wrap() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        assert!(Sysfs::of_cpu(root).is_none());
        let zones = |microjoules| {
            for (zone, name) in
                [("rapl:0", "package-0"), ("rapl:0:0", "core"), ("rapl-mmio:0", "package-0")]
            {
                let files = [
                    ("name", name),
                    ("energy_uj", microjoules),
                    ("max_energy_range_uj", "10000000"),
                ];
                write(root, &format!("class/powercap/intel-{zone}"), &files);
            }
        };
        zones("9000000");
        write(root, "class/hwmon/hwmon0", &[("name", "nvme"), ("temp1_input", "99000")]);
        write(
            root,
            "class/hwmon/hwmon1",
            &[("name", "coretemp"), ("temp1_input", "61500"), ("temp1_crit", "100000")],
        );
        let sensor = Sysfs::of_cpu(root).unwrap();
        zones("2000000");
        let expected = Reading {
            joules: Some(3.0),
            watts: None,
            celsius: Some(61.5),
            headroom_celsius: Some(38.5),
        };
        assert_eq!(sensor.read(), expected);
    }

    #[test]
    fn a_zen_processor_has_a_limit() {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "class/hwmon/hwmon2", &[("name", "k10temp"), ("temp1_input", "70000")]);
        assert_eq!(Sysfs::of_cpu(root.path()).unwrap().read().headroom_celsius, Some(25.0));
    }

    #[test]
    fn a_card_reports_what_it_has_and_no_more() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let card = "bus/pci/devices/0000:03:00.0";
        write(root, card, &[("mem_info_vram_total", "1000"), ("mem_info_vram_used", "300")]);
        write(root, card, &[("mem_info_gtt_total", "9000"), ("mem_info_gtt_used", "1000")]);
        write(
            root,
            &format!("{card}/hwmon/hwmon4"),
            &[("power1_average", "35000000"), ("temp1_input", "50000")],
        );
        let sensor = Sysfs::of_card(root, "0000:03:00.0", false).unwrap();
        let expected = Reading { watts: Some(35.0), celsius: Some(50.0), ..Reading::default() };
        assert_eq!((sensor.read(), sensor.free_bytes()), (expected, Some(700)));
        assert_eq!(Sysfs::of_card(root, "0000:03:00.0", true).unwrap().free_bytes(), Some(4700));
        assert!(Sysfs::of_card(root, "0000:04:00.0", false).is_none());
    }
}
