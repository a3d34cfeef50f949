use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Waking from the driver's sleep takes a noticeable share of any shorter wait.
const SPIN: Duration = Duration::from_millis(10);

/// The device and its queue, with the failures that wgpu reports through callbacks.
pub(super) struct Queue {
    pub device: wgpu::Device,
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

impl Queue {
    pub fn new(device: wgpu::Device, raw: wgpu::Queue, is_software: bool) -> Self {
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
        Self { device, raw, faults, spin: if is_software { Duration::ZERO } else { SPIN } }
    }

    /// Fails once the device has been lost.
    pub fn check_loss(&self) -> Result<()> {
        self.faults.lock().loss.clone().map_or(Ok(()), |cause| Err(Error::Gpu(cause)))
    }

    pub fn forget_error(&self) {
        self.faults.lock().error = None;
    }

    pub fn check(&self) -> Result<()> {
        let faults = self.faults.lock();
        faults
            .loss
            .as_ref()
            .or(faults.error.as_ref())
            .map_or(Ok(()), |cause| Err(Error::Gpu(cause.clone())))
    }

    pub fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        let mut commands = self.commands();
        record(&mut commands);
        self.send(commands)
    }

    pub fn commands(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn send(&self, commands: wgpu::CommandEncoder) -> Result<wgpu::SubmissionIndex> {
        let submission = self.raw.submit([commands.finish()]);
        match (submission, self.check()) {
            (Some(submission), Ok(())) => Ok(submission),
            // Waiting reports the cause: the loss of the device is only announced by a poll.
            _ => self.wait(None).and(Err(Error::Gpu("a submission was refused".into()))),
        }
    }

    /// Waits for all submissions. A device that takes longer is given up for lost.
    pub fn is_done_within(&self, patience: Duration) -> Result<bool> {
        let all = wgpu::PollType::Wait { submission_index: None, timeout: Some(patience) };
        if !matches!(self.device.poll(all), Err(wgpu::PollError::Timeout)) {
            return self.wait(None).map(|()| true);
        }
        self.faults.lock().loss = Some("a shader never finished".into());
        // Dropping them would wait for it.
        std::mem::forget((self.device.clone(), self.raw.clone()));
        Ok(false)
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let poll = |timeout| {
            self.device
                .poll(wgpu::PollType::Wait { submission_index: submission_index.clone(), timeout })
        };
        let started = Instant::now();
        let polled = loop {
            match poll((started.elapsed() < self.spin).then_some(Duration::ZERO)) {
                Err(wgpu::PollError::Timeout) => std::thread::yield_now(),
                polled => break polled,
            }
        };

        self.check()?;
        polled.map(drop).map_err(|cause| Error::Gpu(cause.to_string()))
    }
}
