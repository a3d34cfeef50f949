//! The table functions that read files.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

use super::{Format, Options, fault, read};
use crate::functions::Entry;
use crate::runtime::wait_for;

pub(crate) const READERS: [ReadFunction; 10] = [
    ReadFunction("read_csv", Format::Csv),
    ReadFunction("read_csv_auto", Format::Csv),
    ReadFunction("read_edgelist", Format::EdgeList),
    ReadFunction("read_json", Format::Json),
    ReadFunction("read_json_auto", Format::Json),
    ReadFunction("read_ndjson", Format::Json),
    ReadFunction("read_mtx", Format::MatrixMarket),
    ReadFunction("read_npy", Format::NumPy),
    ReadFunction("read_parquet", Format::Parquet),
    ReadFunction("parquet_scan", Format::Parquet),
];

pub(crate) const MANUAL: &[Entry] = &[
    Entry {
        call: "read_csv(paths, …)",
        about: "The rows of CSV files, whatever their names. `paths` is a path, a pattern or a list of them. [Options](files.md#options) follow by name. Also `read_csv_auto`.",
        example: "SELECT * FROM read_csv('examples/data/small.edges', names = ['a', 'b', 'w'])",
    },
    Entry {
        call: "read_json(paths, …)",
        about: "The objects of JSON files, one on each line or in an array. Also `read_json_auto` and `read_ndjson`.",
        example: "SELECT * FROM read_json('examples/data/small.json')",
    },
    Entry {
        call: "read_parquet(paths, …)",
        about: "The rows of Parquet files, whose columns are matched by name. Also `parquet_scan`.",
        example: "SELECT * FROM read_parquet(['examples/data/small.parquet'], filename = true)",
    },
    Entry {
        call: "read_mtx(path)",
        about: "`i, j, v` from Matrix Market: coordinate or array; real, integer or pattern (as 1). `v` is DOUBLE, and both halves of a symmetric matrix are given. Complex files are refused.",
        example: "SELECT * FROM read_mtx('examples/data/small.mtx')",
    },
    Entry {
        call: "read_edgelist(paths, …)",
        about: "`src, dst [, weight]`, and any further columns, from files with an edge on each line. Ids are BIGINT if all are integers, and otherwise text.",
        example: "SELECT * FROM read_edgelist('examples/data/small.edges')",
    },
    Entry {
        call: "read_npy(path)",
        about: "`id, v` from a NumPy array of 1 to 3 axes, as numbers, vectors or matrices, with ids from 1. Vectors of float16 are HALF, those of float32 are FLOAT, and all others DOUBLE. An `.npz` of several arrays has a column for each, and one of SciPy's sparse matrices gives `i, j, v`.",
        example: "SELECT * FROM read_npy('examples/data/small.npy')",
    },
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadFunction(pub &'static str, Format);

impl TableFunctionImpl for ReadFunction {
    /// An option arrives as two arguments: its name and its value.
    fn call_with_args(&self, call: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let Self(function, format) = *self;
        let state = call.session().as_any().downcast_ref::<SessionState>();
        let state = state.ok_or_else(|| internal_datafusion_err!("{function} has no session"))?;
        let Some((paths, rest)) =
            call.exprs().split_first().and_then(|(first, rest)| Some((paths(first)?, rest)))
        else {
            return plan_err!("{function} takes a path first, as in {function}('data')");
        };
        let mut options = Options::of(state);
        for option in rest.chunks(2) {
            let [Expr::Literal(name, _), Expr::Literal(value, _)] = option else {
                return plan_err!("the options of {function} must be constants");
            };
            options.set(state, format, &name.to_string(), value)?;
        }
        let table = wait_for(read(state, &paths, Some(format), &options))?;
        table.ok_or_else(|| fault(Path::new(&paths[0]), "there is no such file"))
    }
}

fn paths(argument: &Expr) -> Option<Vec<String>> {
    let text = |value: &ScalarValue| value.try_as_str().flatten().map(String::from);
    match argument.as_literal()? {
        ScalarValue::List(list) => {
            let items = list.iter().next().flatten().filter(|items| !items.is_empty())?;
            (0..items.len())
                .map(|at| text(&ScalarValue::try_from_array(&items, at).ok()?))
                .collect()
        }
        other => Some(vec![text(other)?]),
    }
}
