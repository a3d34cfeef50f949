use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, Result};

/// The device and its queue, with the failures that wgpu reports through callbacks.
pub(super) struct Link {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
struct Faults {
    /// The first error of the current job.
    error: Option<String>,
    loss: Option<String>,
}

impl Link {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let faults = Arc::<Mutex<Faults>>::default();
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.lock().error.get_or_insert_with(|| error.to_string());
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.lock().loss =
                Some(format!("the device was lost ({reason:?}) {message}").trim_end().into());
        });
        Self { device, queue, faults }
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
        let submission = self.queue.submit([commands.finish()]);
        match (submission, self.check()) {
            (Some(submission), Ok(())) => Ok(submission),
            // Waiting reports the cause: the loss of the device is only announced by a poll.
            _ => self.wait(None).and(Err(Error::Gpu("a submission was refused".into()))),
        }
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let polled = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.check()?;
        polled.map(drop).map_err(|cause| Error::Gpu(cause.to_string()))
    }
}
