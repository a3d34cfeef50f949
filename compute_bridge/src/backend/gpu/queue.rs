use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::util::StagingBelt;
use wgpu::{Buffer, BufferSize, BufferUsages, PollError, SubmissionIndex};

use super::options::DriverLayer;
use super::receipts::{RING_BYTES, Receipts};
use crate::tensor::{Error, Result};

/// Waking from the driver's sleep takes a noticeable share of any shorter wait.
const SPIN: Duration = Duration::from_millis(10);

/// Small writes wait for a submission until they have this many bytes.
const BELT_BYTES: usize = 1 << 20;

/// The device and its queue, with the failures that wgpu reports through callbacks or not at all.
pub(super) struct Queue {
    pub device: wgpu::Device,
    pub receipts: Receipts,
    pub layer: Arc<dyn DriverLayer>,
    raw: wgpu::Queue,
    writes: Mutex<Writes>,
    faults: Arc<Mutex<Faults>>,
    /// How long a wait keeps asking before it sleeps.
    spin: Duration,
}

/// wgpu's plain call asks the driver for a new buffer each time, which a belt of them spares.
struct Writes {
    belt: StagingBelt,
    /// The start of the next submission, and the bytes that it copies.
    waiting: Option<(wgpu::CommandEncoder, usize)>,
}

impl Writes {
    fn new(device: &wgpu::Device) -> Self {
        Self { belt: StagingBelt::new(device.clone(), BELT_BYTES as u64), waiting: None }
    }
}

#[derive(Default)]
struct Faults {
    /// The first error of the current job.
    error: Option<String>,
    loss: Option<String>,
}

/// The steps of one submission, each with its receipt.
pub(super) struct Commands<'a> {
    raw: wgpu::CommandEncoder,
    receipts: &'a Receipts,
}

impl Commands<'_> {
    /// Each side is a buffer and an offset.
    pub fn copy(&mut self, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) {
        self.raw.copy_buffer_to_buffer(from.0, from.1, to.0, to.1, bytes);
        self.receipts.sign_copy(&mut self.raw);
    }

    pub fn clear(&mut self, buffer: &Buffer, bytes: u64) {
        self.raw.clear_buffer(buffer, 0, Some(bytes));
        self.receipts.sign_copy(&mut self.raw);
    }

    pub fn compute(&mut self, record: impl FnOnce(&mut wgpu::ComputePass<'_>)) {
        let mut pass = self.raw.begin_compute_pass(&Default::default());
        record(&mut pass);
        self.receipts.sign_pass(&mut pass);
    }

    pub fn resolve(&mut self, stamps: &wgpu::QuerySet, count: u32, buffer: &Buffer) {
        self.raw.resolve_query_set(stamps, 0..count, buffer, 0);
    }

    /// Copies the receipts to `offset` of `buffer`, and gives the number of steps that they cover.
    pub fn copy_receipts(&mut self, buffer: &Buffer, offset: u64) -> usize {
        self.raw.copy_buffer_to_buffer(&self.receipts.ring, 0, buffer, offset, RING_BYTES as u64);
        self.receipts.issued()
    }
}

impl Queue {
    pub fn new(
        device: wgpu::Device,
        raw: wgpu::Queue,
        layer: Arc<dyn DriverLayer>,
        is_software: bool,
    ) -> Self {
        layer.opened(&device);
        let faults = Arc::<Mutex<Faults>>::default();
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.lock().error.get_or_insert_with(|| error.to_string());
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.lock().loss =
                Some(format!("the device was lost ({reason:?}) {message}").trim_end().into());
        });
        // An emulation needs the core itself.
        let spin = if is_software { Duration::ZERO } else { SPIN };
        let writes = Mutex::new(Writes::new(&device));
        Self { receipts: Receipts::new(&device), device, layer, raw, writes, faults, spin }
    }

    /// Fails once the device has been lost.
    pub fn check_loss(&self) -> Result<()> {
        self.faults.lock().loss.clone().map_or(Ok(()), |cause| Err(Error::Gpu(cause)))
    }

    /// For when all that a failed job made is gone.
    pub fn forget_error(&self) {
        *self.writes.lock() = Writes::new(&self.device);
        self.faults.lock().error = None;
        self.receipts.write_off();
    }

    pub fn check(&self) -> Result<()> {
        let faults = self.faults.lock();
        faults
            .loss
            .as_ref()
            .or(faults.error.as_ref())
            .map_or(Ok(()), |cause| Err(Error::Gpu(cause.clone())))
    }

    pub fn submit(&self, record: impl FnOnce(&mut Commands<'_>)) -> Result<SubmissionIndex> {
        let mut commands = self.commands();
        record(&mut commands);
        self.send(commands)
    }

    pub fn commands(&self) -> Commands<'_> {
        let mut writes = self.writes.lock();
        let raw = writes.waiting.take().map(|(mut raw, _)| {
            writes.belt.finish_and_recall_on_submit(&raw);
            self.receipts.sign_copy(&mut raw);
            raw
        });
        Commands { raw: raw.unwrap_or_else(|| self.encoder()), receipts: &self.receipts }
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn send(&self, commands: Commands<'_>) -> Result<SubmissionIndex> {
        let submission = self.hand_over(commands)?;
        self.make_room_for_receipts().map(|()| submission)
    }

    /// Copies a few `bytes` at the start of the next submission, which spares them one of their own.
    pub fn write(&self, (buffer, offset): (&Buffer, u64), bytes: &[u8]) -> Result<()> {
        let Some(size) = BufferSize::new(bytes.len() as u64) else { return Ok(()) };
        let is_full = {
            let Writes { belt, waiting } = &mut *self.writes.lock();
            let (commands, held) = waiting.get_or_insert_with(|| (self.encoder(), 0));
            belt.write_buffer(commands, buffer, offset, size).copy_from_slice(bytes);
            *held += bytes.len();
            *held >= BELT_BYTES
        };
        if is_full { self.submit(|_| {}).map(drop) } else { Ok(()) }
    }

    fn hand_over(&self, commands: Commands<'_>) -> Result<SubmissionIndex> {
        let commands = if self.layer.submitting() { commands } else { self.commands() };
        let submission = self.raw.submit([commands.raw.finish()]);
        match (submission, self.check()) {
            (Some(submission), Ok(())) => Ok(submission),
            // Waiting reports the cause: the loss of the device is only announced by a poll.
            _ => self.wait(None).and(Err(Error::Gpu("a submission was refused".into()))),
        }
    }

    /// For a long run of steps without a result that would have brought them.
    fn make_room_for_receipts(&self) -> Result<()> {
        if !self.receipts.is_nearly_full() {
            return Ok(());
        }
        let mut steps = 0;
        let ring =
            self.read_back(RING_BYTES as u64, |it, copy| steps = it.copy_receipts(copy, 0))?;
        self.receipts.verify(&ring, steps)
    }

    /// The `bytes` that `record` copies to a new buffer. It is for rare and small reads.
    pub fn read_back(
        &self,
        bytes: u64,
        record: impl FnOnce(&mut Commands<'_>, &Buffer),
    ) -> Result<wgpu::BufferView> {
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes,
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut commands = self.commands();
        record(&mut commands, &buffer);
        let submission = self.hand_over(commands)?;
        buffer.map_async(wgpu::MapMode::Read, .., drop);
        self.wait(Some(submission))?;
        buffer.get_mapped_range(..).map_err(unmapped)
    }

    /// The unit of the device's timestamps.
    pub fn tick_ns(&self) -> f64 {
        self.raw.get_timestamp_period().into()
    }

    /// Waits for all submissions. A device that takes longer is given up for lost.
    pub fn is_done_within(&self, patience: Duration) -> Result<bool> {
        if self.poll(None, Some(patience))? {
            return Ok(true);
        }
        self.faults.lock().loss = Some("a shader never finished".into());
        // Dropping them would wait for it.
        std::mem::forget((self.device.clone(), self.raw.clone()));
        Ok(false)
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission: Option<SubmissionIndex>) -> Result<()> {
        let started = Instant::now();
        let timeout = || (started.elapsed() < self.spin).then_some(Duration::ZERO);
        while !self.poll(submission.clone(), timeout())? {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Whether the work was done in time.
    fn poll(
        &self,
        submission_index: Option<SubmissionIndex>,
        timeout: Option<Duration>,
    ) -> Result<bool> {
        // A device that hangs would never answer.
        self.check_loss()?;
        // wgpu panics here when the driver reports the device lost.
        let polled = platform::catch_panic(|| {
            self.layer.waiting();
            self.device.poll(wgpu::PollType::Wait { submission_index, timeout })
        });
        match polled {
            Ok(Ok(_)) => self.check().map(|()| true),
            Ok(Err(PollError::Timeout)) => Ok(false),
            Ok(Err(cause)) => self.check().and(Err(Error::Gpu(cause.to_string()))),
            Err(_) => {
                self.faults.lock().loss.get_or_insert_with(|| "the device was lost".into());
                self.check_loss().map(|()| false)
            }
        }
    }
}

/// Also how a failed `map_async` comes to light, which is why its callbacks are ignored.
pub(super) fn unmapped(cause: wgpu::MapRangeError) -> Error {
    Error::Gpu(format!("a staging buffer could not be mapped: {cause}"))
}
