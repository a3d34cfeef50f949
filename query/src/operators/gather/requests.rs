//! What the tasks of one run of a fragment are sent.

use std::sync::Arc;

use bytes::Bytes;
use core_db::{Name, row_bytes};
use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::manifests::Manifest;
use super::{Fragment, GatherSpec, Split};
use crate::cluster::{Request, Shard, TableVersion, to_ipc};
use crate::compat::resources::sliced_batches;
use crate::exprs::BUCKETS;
use crate::operators::Task;

/// The most that the inputs of a fragment may hold, of which each worker gets a copy.
const MOST_INPUT_BYTES: usize = 256 << 20;

/// What a fragment calls a stored table, or its shard.
pub(crate) fn name_on_worker(table: &Name, is_split: bool) -> Name {
    table.child(if is_split { "shard" } else { "whole" })
}

pub(super) struct Requests {
    fragment: Arc<Fragment>,
    /// What all of them have in common.
    common: Request,
    arguments: Vec<ArrayRef>,
    /// For each of the fragment's tables.
    manifests: Vec<Arc<Manifest>>,
    _memory: Arc<MemoryReservation>,
}

impl Requests {
    pub async fn new(spec: &GatherSpec, task: &Task) -> Result<Self> {
        let (fragment, execution) = (spec.fragment.clone(), task.kernels.slot.get());
        let manifest = |name| Manifest::of(execution.table(name)?, &task.engine);
        let manifests = fragment.all_tables().map(manifest).collect::<Result<_>>()?;
        let arguments = spec.arguments.iter().map(|it| task.constant(it)).collect::<Result<_>>()?;
        let (memory, mut inputs) = (Arc::new(task.engine.memory.open_account()), Vec::new());
        for input in 0..task.inputs.len() {
            let rows = task.whole_within(input, &memory, MOST_INPUT_BYTES).await?.rows;
            if row_bytes(&rows) > MOST_INPUT_BYTES {
                return resources_err!("an input is too large to send");
            }
            inputs.push(to_ipc(sliced_batches::trim(rows)?)?);
        }
        let common = Request {
            plan: fragment.plan.clone(),
            settings: spec.settings.clone(),
            inputs,
            ..Request::default()
        };
        Ok(Self { fragment, common, arguments, manifests, _memory: memory })
    }

    pub fn of(&self, Shard { ranges, .. }: &Shard, with_manifests: bool) -> Result<Request> {
        let (Fragment { files, split, tables, .. }, mut request) =
            (&*self.fragment, self.common.clone());
        for (at, (name, manifest)) in self.fragment.all_tables().zip(&self.manifests).enumerate() {
            let is_split = at == tables.len();
            let name = name_on_worker(name, is_split).parts().to_vec();
            let mut table =
                TableVersion::new(name, manifest.digest, if is_split { ranges } else { &[] });
            table.manifest = if with_manifests { manifest.bytes.clone() } else { Bytes::new() };
            request.tables.push(table);
        }
        for (at, files) in files.iter().enumerate() {
            let is_split = matches!(split, Split::Files(number) if *number == at);
            request.files.push(files.encode(is_split.then_some(ranges))?);
        }
        let mut arguments = self.arguments.clone();
        if let Split::Keys = split {
            let wanted =
                (0..BUCKETS).map(|it| u8::from(ranges.iter().any(|own| own.contains(&it))));
            arguments[0] = Arc::new(BinaryArray::from_iter_values([Vec::from_iter(wanted)]));
        }
        if !arguments.is_empty() {
            request.arguments =
                to_ipc(RecordBatch::try_from_iter(arguments.into_iter().map(|it| ("", it)))?)?;
        }
        Ok(request)
    }
}
