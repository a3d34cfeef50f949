//! The layers of docs/architecture.md: a folder names only itself and the folders below it.

use std::path::Path;

use crate::support::files_in;

/// From the top down.
const QUERY: &[&str] = &[
    "session",
    "statements",
    "learning",
    "planner",
    "operators",
    "indexes",
    "sources",
    "functions",
    "sql",
    "compat",
    "exprs",
    "runtime",
    "cluster",
    "types",
];
const BRIDGE: &[&str] = &["bridge", "tuning", "scheduler", "program", "ops", "backend", "tensor"];

/// What `code` names directly under the crate's root. It lies `depth` modules below that root.
fn roots_named(code: &str, depth: usize) -> Vec<String> {
    let code =
        Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    let code = code.replace("$crate::", "").replace(&"super::".repeat(depth), "crate::");
    let word = |text: &str| {
        String::from_iter(
            text.trim_start().chars().take_while(|it| it.is_alphanumeric() || *it == '_'),
        )
    };
    let mut roots = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            roots.push(word(path));
            continue;
        };
        roots.push(word(group));
        let mut nesting = 0;
        for (at, letter) in group.char_indices() {
            match letter {
                '{' => nesting += 1,
                '}' if nesting == 0 => break,
                '}' => nesting -= 1,
                ',' if nesting == 0 => roots.push(word(&group[at + 1..])),
                _ => {}
            }
        }
    }
    roots.retain(|root| !root.is_empty());
    roots
}

fn arrows_going_up(sources: &str, layers: &[&str]) -> Vec<String> {
    let mut arrows = Vec::new();
    for (path, code) in files_in(Path::new(sources)) {
        if path == Path::new("lib.rs") || path.extension().is_none_or(|it| it != "rs") {
            continue;
        }
        let folder = path.iter().next().unwrap();
        let Some(own) = layers.iter().position(|layer| folder == *layer) else {
            arrows.push(format!("{path:?} is in no layer"));
            continue;
        };
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        // A file's tests are one module further down, where `super` is the file itself.
        let code = String::from_utf8(code).unwrap().replace("use super::*;", "");
        let upward =
            roots_named(&code, depth).into_iter().filter(|it| !layers[own..].contains(&&**it));
        arrows.extend(upward.map(|root| format!("{path:?} names {root}")));
    }
    arrows
}

#[test]
fn arrows_only_go_down() {
    let arrows =
        [arrows_going_up("query/src", QUERY), arrows_going_up("compute_bridge/src", BRIDGE)];
    assert_eq!(arrows.concat(), [""; 0]);
}

#[test]
fn an_arrow_is_seen_however_it_is_spelled() {
    let code = "use crate::{a::{x, y}, B,\n};\n// crate::no\nuse super::super::c; super::own; crate::d::f()";
    assert_eq!(roots_named(code, 2), ["a", "B", "c", "d"]);
    let upside_down = Vec::from_iter(BRIDGE.iter().rev().copied());
    assert!(!arrows_going_up("compute_bridge/src", &upside_down).is_empty());
}
