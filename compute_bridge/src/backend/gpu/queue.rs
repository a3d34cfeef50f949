use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages, PollError, SubmissionIndex};

use super::options::DriverLayer;
use super::receipts::{RING_BYTES, Receipts};
use crate::tensor::{Error, Result};

/// Waking from the driver's sleep takes a noticeable share of any shorter wait.
const SPIN: Duration = Duration::from_millis(10);

/// The device and its queue, with the failures that wgpu reports through callbacks or not at all.
pub(super) struct Queue {
    pub device: wgpu::Device,
    pub receipts: Receipts,
    pub layer: Arc<dyn DriverLayer>,
    raw: wgpu::Queue,
    faults: Arc<Mutex<Faults>>,
    /// How long a wait keeps asking before it sleeps.
    spin: Duration,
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
        Self { receipts: Receipts::new(&device), device, layer, raw, faults, spin }
    }

    /// Fails once the device has been lost.
    pub fn check_loss(&self) -> Result<()> {
        self.faults.lock().loss.clone().map_or(Ok(()), |cause| Err(Error::Gpu(cause)))
    }

    /// For when all that a failed job made is gone.
    pub fn forget_error(&self) {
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
        let raw = self.device.create_command_encoder(&Default::default());
        Commands { raw, receipts: &self.receipts }
    }

    pub fn send(&self, commands: Commands<'_>) -> Result<SubmissionIndex> {
        let submission = self.hand_over(commands)?;
        self.make_room_for_receipts().map(|()| submission)
    }

    /// Copies a few `bytes` at the start of the next submission, which spares them one of their own.
    pub fn write(&self, (buffer, offset): (&Buffer, u64), bytes: &[u8]) -> Result<()> {
        self.raw.write_buffer(buffer, offset, bytes);
        self.receipts.sign_write(&self.raw);
        self.make_room_for_receipts()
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
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: RING_BYTES as u64,
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut commands = self.commands();
        let steps = commands.copy_receipts(&buffer, 0);
        let submission = self.hand_over(commands)?;
        buffer.map_async(wgpu::MapMode::Read, .., drop);
        self.wait(Some(submission))?;
        self.receipts.verify(&buffer.get_mapped_range(..).map_err(unmapped)?, steps)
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
