//! Proof that the device did all that it was given.
//!
//! On Metal, wgpu reports work as done that the system has cut short or dropped
//! (<https://github.com/gfx-rs/wgpu/issues/9545>), and whatever a buffer held before would pass for
//! the result. So the steps are numbered, and each ends by writing its token to a ring of slots.
//! The ring comes back with every result, in the same copy pass.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use super::shader;
use crate::tensor::{Error, Result};

pub(crate) const RECEIPT_WGSL: &str = include_str!("receipt.wgsl");

const SLOTS: usize = 64;
/// A prime, so that a slot gets the same token again only after millions of steps.
const TOKENS: usize = 65_521;
const TOKEN_BYTES: usize = size_of::<u32>();
pub(super) const RING_BYTES: usize = SLOTS * TOKEN_BYTES;
/// No submission has more steps.
const MOST_STEPS: usize = 4;

pub(super) struct Receipts {
    pub ring: wgpu::Buffer,
    /// Every token, in order, for the steps that can only copy.
    tokens: wgpu::Buffer,
    pipeline: wgpu::ComputePipeline,
    binding: wgpu::BindGroup,
    /// The numbers of steps that have been recorded, and that are known to have run.
    issued: AtomicUsize,
    verified: AtomicUsize,
}

impl Receipts {
    pub fn new(device: &wgpu::Device) -> Self {
        let buffer = |words: &[u32], usage| {
            let contents = bytemuck::cast_slice(words);
            device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
        };
        let ring = buffer(&[u32::MAX; SLOTS], Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let source = wgpu::ShaderSource::Wgsl(RECEIPT_WGSL.into());
        let module =
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = shader::pipeline(device, (&module, None), [1, 0], 2 * TOKEN_BYTES, false);
        Self {
            binding: shader::bind_group(device, &pipeline, [ring.as_entire_binding()]),
            tokens: buffer(&Vec::from_iter(0..TOKENS as u32), Usage::COPY_SRC),
            ring,
            pipeline,
            issued: AtomicUsize::new(0),
            verified: AtomicUsize::new(0),
        }
    }

    pub fn issued(&self) -> usize {
        self.issued.load(Relaxed)
    }

    /// Whether one more submission could overwrite a token that nobody has seen.
    pub fn is_nearly_full(&self) -> bool {
        self.issued() - self.verified.load(Relaxed) + MOST_STEPS > SLOTS
    }

    pub fn sign_copy(&self, commands: &mut wgpu::CommandEncoder) {
        let [slot, token] = self.issue().map(|index| u64::from(index) * TOKEN_BYTES as u64);
        commands.copy_buffer_to_buffer(&self.tokens, token, &self.ring, slot, TOKEN_BYTES as u64);
    }

    pub fn sign_pass(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.binding, &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&self.issue()));
        pass.dispatch_workgroups(1, 1, 1);
    }

    /// Checks a copy of the ring that was made after `steps` steps.
    pub fn verify(&self, ring: &[u8], steps: usize) -> Result<()> {
        let ring: &[u32] = bytemuck::cast_slice(ring);
        let has_run = |[slot, token]: [u32; 2]| ring[slot as usize] == token;
        if !(self.verified.load(Relaxed)..steps).map(slot_and_token).all(has_run) {
            return Err(Error::Gpu("some of its work was cut short, as by a watchdog".into()));
        }
        self.verified.fetch_max(steps, Relaxed);
        Ok(())
    }

    /// For when nothing is left that the steps so far have made.
    pub fn write_off(&self) {
        self.verified.store(self.issued(), Relaxed);
    }

    fn issue(&self) -> [u32; 2] {
        slot_and_token(self.issued.fetch_add(1, Relaxed))
    }
}

fn slot_and_token(step: usize) -> [u32; 2] {
    [step % SLOTS, step % TOKENS].map(|index| index as u32)
}
