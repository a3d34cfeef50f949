//! Opens a database, or joins the handles that this process already has on it.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use core_db::Catalog;
use query::{Engine, Session};

use crate::Result;

/// The engines that write to a folder, each with its process. A fork must not use its parent's.
static WRITERS: Mutex<Vec<(u32, Weak<Engine>)>> = Mutex::new(Vec::new());

/// A session that can write to the folder `path`. If it is the first, `prepare` adapts its catalog.
pub(crate) fn writer(path: &Path, prepare: impl FnOnce(Catalog) -> Catalog) -> Result<Session> {
    let (mut writers, process) =
        (WRITERS.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    writers.retain(|(owner, engine)| *owner == process && engine.strong_count() > 0);
    let mut engines = writers.iter().filter_map(|(_, engine)| engine.upgrade());
    if let Some(session) =
        engines.find(|it| it.catalog().is_writing_to(path)).as_ref().and_then(Session::join)
    {
        return Ok(session?);
    }
    let engine = Engine::for_user(prepare(Catalog::open(path)?));
    writers.push((process, Arc::downgrade(&engine)));
    Ok(Session::new(engine)?)
}
