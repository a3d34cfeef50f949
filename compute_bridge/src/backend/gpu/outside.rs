//! Shaders that someone else wrote. They run with all of wgpu's checks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wgpu::naga;

use super::{Gpu, Job, Limits, Region, shader};
use crate::tensor::{Error, Owner, Result};

const LONGEST_SOURCE_BYTES: usize = 256 << 10;
/// The compiler recurses once for each operator of an expression.
const COMPILER_STACK_BYTES: usize = 1 << 30;
const STEPS_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(20);

/// An operation's operands, as its template describes them.
pub struct Bindings<'a> {
    /// The shader's `Sizes`. The first two are the result's rows and columns.
    pub(crate) sizes: Vec<usize>,
    pub(crate) inputs: Vec<(&'a [u32], Option<&'a Owner>)>,
    /// How often it runs. Each result is the first input of the next run.
    pub(crate) steps: usize,
}

pub(crate) struct OutsideShader {
    pipeline: wgpu::ComputePipeline,
    /// The rows and columns of the result that one workgroup writes.
    tile: [usize; 2],
}

impl Gpu {
    /// As [`Self::compile`], but only once for each source.
    pub fn compile_kept(&self, source: &Arc<str>, inputs: usize) -> Option<Arc<OutsideShader>> {
        let compile = || self.compile(source, inputs).ok().map(Arc::new);
        self.kept_shaders.lock().entry(source.clone()).or_insert_with(compile).clone()
    }

    /// For a shader of one output and `inputs` other bindings. An error is the compiler's message.
    pub fn compile(&self, source: &str, inputs: usize) -> Result<OutsideShader, String> {
        if source.len() > LONGEST_SOURCE_BYTES {
            return Err(format!("the shader is longer than {LONGEST_SOURCE_BYTES} bytes"));
        }
        let compile = || {
            let tile = validated_tile(source)?;
            let device = &self.queue.device;
            let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation]
                .map(|filter| device.push_error_scope(filter));
            let source = wgpu::ShaderSource::Wgsl(source.into());
            let module =
                device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
            let pipeline = shader::pipeline(device, (&module, None), [1, inputs], 0, true);
            let errors: Vec<_> =
                scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop())).collect();
            match errors.into_iter().flatten().next() {
                Some(error) => Err(error.to_string()),
                None => Ok(OutsideShader { pipeline, tile }),
            }
        };
        std::thread::scope(|scope| {
            let compiler = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
            let compiler =
                compiler.spawn_scoped(scope, compile).map_err(|cause| cause.to_string())?;
            compiler.join().unwrap_or_else(|_| Err("the compiler gave up".into()))
        })
    }
}

fn validated_tile(source: &str) -> Result<[usize; 2], String> {
    let module =
        naga::front::wgsl::parse_str(source).map_err(|cause| cause.emit_to_string(source))?;
    // Nothing checks the bounds of a cooperative matrix.
    let allowed = naga::valid::Capabilities::all() - naga::valid::Capabilities::COOPERATIVE_MATRIX;
    let mut validator = naga::valid::Validator::new(naga::valid::ValidationFlags::all(), allowed);
    validator.validate(&module).map_err(|cause| cause.emit_to_string(source))?;
    let side = |name: &str| {
        let constant =
            module.constants.iter().find(|(_, constant)| constant.name.as_deref() == Some(name));
        match constant.map(|(_, constant)| &module.global_expressions[constant.init]) {
            Some(&naga::Expression::Literal(naga::Literal::U32(side @ 1..))) => Ok(side as usize),
            _ => Err(format!(
                "the shader must declare `const {name}: u32`, above 0, as the template does"
            )),
        }
    };
    Ok([side("TILE_ROWS")?, side("TILE_COLUMNS")?])
}

impl OutsideShader {
    fn grid(&self, operands: &Bindings<'_>) -> [usize; 2] {
        [0, 1].map(|side| operands.sizes[side].div_ceil(self.tile[side]))
    }

    /// Whether its grid of workgroups is within the device's limit.
    pub fn fits(&self, operands: &Bindings<'_>, limits: &Limits) -> bool {
        self.grid(operands).iter().all(|&side| side <= limits.workgroups)
    }

    /// Overwrites `out`, if the shader is right.
    pub fn run(&self, job: &mut Job<'_>, operands: &Bindings<'_>, out: &mut [f32]) -> Result<()> {
        let [down, across] = self.grid(operands);
        let sizes: Vec<u32> = operands.sizes.iter().map(|&size| size as u32).collect();
        let mut buffers = vec![job.scratch::<f32>(out.len())?];
        for &(words, owner) in [(&sizes[..], None)].iter().chain(&operands.inputs) {
            buffers.push(job.upload_all(words, owner)?);
        }
        let queue = &job.gpu.queue;
        queue.wait(None)?;
        let started = Instant::now();
        for step in 0..operands.steps {
            if step > 0 {
                buffers.swap(0, 2);
            }
            let run = || {
                queue.submit(|commands| {
                    commands.compute(|pass| {
                        pass.set_pipeline(&self.pipeline);
                        pass.set_bind_group(0, &job.bind_group(&self.pipeline, &buffers), &[]);
                        pass.dispatch_workgroups(across as u32, down as u32, 1);
                    })
                })?;
                let is_awaited =
                    step == 0 || step + 1 == operands.steps || step % STEPS_AT_ONCE == 0;
                match !is_awaited || queue.is_done_within(PATIENCE)? {
                    true => Ok(()),
                    false => Err(Error::Gpu(format!("the shader did not finish in {PATIENCE:?}"))),
                }
            };
            job.throttle.chunk(run).unwrap_or(Err(Error::Cancelled))?;
        }
        job.stage.phases.kernel += started.elapsed();
        job.download(&buffers[0], out, Region::span(0..out.len()))
    }
}
