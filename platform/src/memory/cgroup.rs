//! The memory limit of the process's own cgroup, which Slurm and systemd nest below the root.

use std::fs;
use std::path::Path;

/// The least limit of the process's cgroups and their ancestors, in the file system under `root`.
pub(super) fn memory_limit(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path.strip_prefix("/").ok()?)).ok();
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let mut limits = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        let Some(own) = groups.lines().find_map(|line| mount.own_group(line)) else { continue };
        let folders = own.ancestors().map(|group| mount.point.join(group));
        let files = folders.flat_map(|folder| mount.files.iter().map(move |it| folder.join(it)));
        // Version 2 writes "max" where there is no limit.
        limits.extend(files.filter_map(|file| read(&file)?.trim().parse::<usize>().ok()));
    }
    limits.into_iter().min()
}

/// A mounted hierarchy that may limit memory.
struct Mount<'a> {
    /// The cgroup that is seen at `point`. In a container it is not the root.
    top: &'a Path,
    point: &'a Path,
    /// How `/proc/self/cgroup` names the hierarchy.
    controller: &'static str,
    files: &'static [&'static str],
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let (controller, files) = match file_system.split(' ').collect::<Vec<_>>()[..] {
            // Past `memory.high` the process is not killed, but all but stopped.
            ["cgroup2", ..] => ("", &["memory.max", "memory.high"][..]),
            ["cgroup", _, options] if lists(options, "memory") => {
                ("memory", &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let mut paths = place.split(' ').skip(3).map(Path::new);
        Some(Self { top: paths.next()?, point: paths.next()?, controller, files })
    }

    /// The path below `point` that a line of `/proc/self/cgroup` names, if it is of this hierarchy.
    fn own_group<'b>(&self, line: &'b str) -> Option<&'b Path> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let below_top = Path::new(path).strip_prefix(self.top).unwrap_or(Path::new(""));
        lists(controllers, self.controller).then_some(below_top)
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.split(',').any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_2: &str = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw";

    fn limit_of(groups: &str, mounts: &str, limits: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let write = |folder: &str, name: &str, text: &str| {
            let path = root.path().join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("proc/self", "cgroup", groups);
        write("proc/self", "mountinfo", mounts);
        limits.iter().for_each(|(name, text)| write("sys/fs/cgroup", name, text));
        memory_limit(root.path())
    }

    #[test]
    fn the_tightest_ancestor_sets_the_limit() {
        let limits = [
            ("user.slice/memory.max", "9000"),
            ("user.slice/job/memory.max", "700"),
            ("user.slice/job/step/memory.max", "max"),
            ("user.slice/other/memory.high", "5"),
        ];
        assert_eq!(limit_of("0::/user.slice/job/step", VERSION_2, &limits), Some(700));
        assert_eq!(limit_of("0::/user.slice/other", VERSION_2, &limits), Some(5));
        assert_eq!(limit_of("0::/init.scope", VERSION_2, &limits), None);
    }

    #[test]
    fn version_1_is_read_beside_version_2() {
        let mounts = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu
40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let limits = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/slurm/job_7/memory.limit_in_bytes", "700"),
        ];
        let groups = "5:cpu:/\n4:memory:/slurm/job_7/step_0\n0::/";
        assert_eq!(limit_of(groups, mounts, &limits), Some(700));
    }

    #[test]
    fn a_container_sees_its_own_cgroup_at_the_mount_point() {
        let mounts = "40 36 0:36 /docker/a1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory";
        let limits = [("memory/memory.limit_in_bytes", "700")];
        assert_eq!(limit_of("4:memory:/docker/a1", mounts, &limits), Some(700));
        assert_eq!(limit_of("0::/", VERSION_2, &[("memory.max", "700")]), Some(700));
    }
}
