//! Training: parameters, the optimiser's states, and the steps that change them.

use std::collections::HashMap;
use std::ops::{ControlFlow, Deref, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};

use super::Bridge;
use crate::backend::{Cancel, DeviceBuffer, Gpu, HostBuffer, Job, Phases};
use crate::program::{
    Constant, Optimizer, Parameter, Pass, Recorded, Role, Schedule, Shape, StepProgram, Tape, Var,
};
use crate::scheduler::{Call, Choice, Decision, Placement, Resident, StagePlan};
use crate::tensor::{Element, Error, FloatType, Result, with_float};

/// Other work gets its turn on the GPU, and the losses are reported, about this often.
const ROUND: Duration = Duration::from_millis(25);
/// From this many steps on, `auto` tries one on the CPU before it settles for that.
const STEPS_WORTH_A_TRIAL: usize = 8;

/// One training, all on one device. On the GPU its states stay there between steps, if all fits.
pub struct Descent<'b> {
    bridge: &'b Bridge,
    parameters: Vec<Parameter>,
    optimizer: Optimizer,
    /// After the first step, the device of that.
    placement: Placement,
    cancel: Cancel,
    steps_left: usize,
    states: HashMap<Role, Arc<Constant>>,
    /// The states that are newer on this GPU.
    residents: Option<(Arc<Gpu>, HashMap<Role, DeviceBuffer>)>,
    /// The stages of the first step, and then all later steps as one.
    decisions: Vec<Decision>,
    later_steps: (usize, Phases),
}

/// Is told each step's loss, from before that step.
type Report<'a> = dyn FnMut(f64) -> ControlFlow<()> + 'a;

/// One output of a program.
struct Output(Arc<HostBuffer<u64>>, Range<usize>);

impl Deref for Output {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &cast_slice(&self.0)[self.1.clone()]
    }
}

fn constants(
    memory: HostBuffer<u64>,
    values: impl Iterator<Item = (Shape, Range<usize>)>,
) -> Vec<Arc<Constant>> {
    let memory = Arc::new(memory);
    let constant = |(shape, span): (Shape, _)| {
        Constant::stacked(
            shape.float(),
            shape.columns(),
            vec![(Output(memory.clone(), span), None)],
            None,
        )
    };
    values.map(constant).collect()
}

/// Reports the latest `count` losses of a `history`.
fn report_latest(
    history: &[u8],
    float: FloatType,
    count: usize,
    report: &mut Report<'_>,
) -> ControlFlow<()> {
    with_float!(float, T => cast_slice::<_, T>(history)[StepProgram::HISTORY - count..].iter().try_for_each(|it| report(it.widened())))
}

impl Bridge {
    /// Whether a training that ended in `failure` should start again on the CPU. If so, that is noted as a warning.
    pub fn falls_back(&self, placement: Placement, failure: &Error) -> bool {
        let falls_back = placement == Placement::Auto && matches!(failure, Error::Gpu(_));
        if falls_back {
            self.0.log.warn(format!("{failure}; the CPU has taken over"));
        }
        falls_back
    }

    /// Begins a training of `steps`, whose number helps to place it.
    pub fn descent(
        &self,
        parameters: Vec<Parameter>,
        (optimizer, steps): (Optimizer, usize),
        placement: Placement,
        cancel: Cancel,
    ) -> Descent<'_> {
        let states = parameters
            .iter()
            .enumerate()
            .map(|(at, it)| (Role::Parameter(at), it.start.clone()))
            .collect();
        let (residents, decisions, later_steps) = Default::default();
        Descent {
            bridge: self,
            parameters,
            optimizer,
            placement,
            cancel,
            steps_left: steps,
            states,
            residents,
            decisions,
            later_steps,
        }
    }
}

impl Descent<'_> {
    /// An empty tape, on which to write a loss of the parameters.
    pub fn tape(&self) -> Tape {
        Tape::new(self.parameters.iter().map(|it| it.start.clone()).collect())
    }

    /// The present values of `outputs`, and where each stage ran.
    pub fn evaluate(
        &mut self,
        tape: &Tape,
        outputs: &[Var<'_>],
    ) -> Result<(Vec<Arc<Constant>>, Vec<Decision>)> {
        self.run_recorded(&self.bridge.in_parallel(|| tape.finish(outputs))??)
    }

    /// The same for what was recorded from any parameters of these shapes.
    pub fn run_recorded(
        &mut self,
        recorded: &Recorded,
    ) -> Result<(Vec<Arc<Constant>>, Vec<Decision>)> {
        self.start_states(recorded);
        self.download(|_| true)?;
        let (outputs, decisions) = recorded.with_data(&self.states, |data| {
            self.bridge.run_program(
                (&recorded.program, &recorded.outputs),
                data,
                self.placement,
                &self.cancel,
            )
        })?;
        Ok((constants(outputs.memory, outputs.values.into_iter()), decisions))
    }

    /// The program for `loss`, and then for its derivative by each parameter.
    pub fn gradients(&self, tape: &Tape, loss: Var<'_>) -> Result<Recorded> {
        self.bridge.in_parallel(|| tape.finish(&tape.with_gradients(loss)?))?
    }

    /// Takes `count` steps against `loss`, or fewer if `report` breaks off.
    pub fn steps(
        &mut self,
        tape: &Tape,
        loss: Var<'_>,
        count: usize,
        report: &mut Report<'_>,
    ) -> Result<()> {
        let (optimizer, parameters) = (self.optimizer, &self.parameters);
        let step = self.bridge.in_parallel(|| tape.step(loss, optimizer, parameters))??;
        self.start_states(&step.recorded);
        let end = self.steps_left.saturating_sub(count);
        while self.steps_left > end {
            self.cancel.check()?;
            let states = self.states.clone();
            let flow = step.recorded.with_data(&states, |data| {
                let schedule = Schedule::new(&step.recorded.program, data, &step.recorded.outputs)?;
                self.run(&step, &schedule, self.steps_left - end, report)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The parameters as they have become, and the decisions of the training.
    pub fn finish(mut self) -> Result<(Vec<Arc<Constant>>, Vec<Decision>)> {
        self.download(|role| matches!(role, Role::Parameter(_)))?;
        if let Some(first) = self.decisions.first() {
            let (count, phases) = self.later_steps;
            let shape = format!("{count} more steps of those {} stages", self.decisions.len());
            let (kernel, actual) = (
                if self.residents.is_some() { "train_resident" } else { "train_staged" },
                phases.total(),
            );
            let mut rest = Decision {
                worker: None,
                op: "train",
                shape,
                kernel,
                predicted: None,
                actual,
                phases,
                joules: None,
                ..first.clone()
            };
            self.bridge.0.log.record(&mut rest);
            self.decisions.push(rest);
        }
        let parameters =
            (0..self.parameters.len()).filter_map(|at| self.states.remove(&Role::Parameter(at)));
        Ok((parameters.collect(), self.decisions))
    }

    fn start_states(&mut self, recorded: &Recorded) {
        for &(role, shape) in &recorded.states {
            self.states.entry(role).or_insert_with(|| Constant::zeros(shape));
        }
    }

    /// Brings the host's copies of the states that are `wanted` up to date.
    fn download(&mut self, wanted: impl Fn(Role) -> bool) -> Result<()> {
        let Some((gpu, buffers)) = &self.residents else { return Ok(()) };
        let (pool, started) = (self.bridge.0.executor.cpu.copying_pool()?, Instant::now());
        for (role, state) in self.states.iter_mut().filter(|(role, _)| wanted(**role)) {
            let Some(buffer) = buffers.get(role) else { continue };
            let bytes = state.bytes().len();
            let mut memory = self.bridge.allocate::<u64>(bytes.div_ceil(size_of::<u64>()))?;
            let out = &mut cast_slice_mut::<_, u32>(&mut memory)[..bytes / size_of::<u32>()];
            gpu.run(&pool, &self.cancel, |job| job.read_into(buffer, out))?;
            *state = constants(memory, std::iter::once((state.shape, 0..bytes))).remove(0);
            self.later_steps.1.bytes_downloaded += bytes;
        }
        self.later_steps.1.download += started.elapsed();
        Ok(())
    }

    /// Takes at least one step, and at most `most`.
    fn run(
        &mut self,
        step: &StepProgram,
        schedule: &Schedule<'_>,
        most: usize,
        report: &mut Report<'_>,
    ) -> Result<ControlFlow<()>> {
        let (scheduler, cancel, started) = (&self.bridge.0, self.cancel.clone(), Instant::now());
        let mut call = Call::new(&scheduler.executor, schedule, &cancel)?;
        call.steps = Some(self.steps_left);
        let mut choice = scheduler.place(&call, self.placement)?;
        if self.placement == Placement::Auto
            && choice.gpu.is_none()
            && self.steps_left >= STEPS_WORTH_A_TRIAL
        {
            scheduler.observe(&call, choice, started, |_| call.on_cpu(&mut call.allocate()?))?;
            choice = scheduler.place(&call, self.placement)?;
        }
        self.placement = if choice.gpu.is_some() { Placement::Gpu } else { Placement::Cpu };
        if let Some((gpu, plans)) =
            choice.gpu.clone().filter(|(_, plans)| plans.iter().all(|it| it.keeps_result))
        {
            return self.run_resident((step, schedule, &call), (choice, gpu, &plans), most, report);
        } else if self.residents.is_some() {
            // The caller comes again, with inputs that are up to date.
            self.download(|_| true)?;
            self.residents = None;
            return Ok(ControlFlow::Continue(()));
        }
        let mut out = call.allocate()?;
        self.note(step, schedule, &call, choice, |gpu| match gpu {
            Some(gpu) => call.on_gpu(gpu, &mut out),
            None => call.on_cpu(&mut out),
        })?;
        let spans = call.output_spans();
        let next = constants(
            out.into_words(),
            schedule.outputs().map(|(stage, shape)| (shape, spans[stage].clone())),
        );
        self.states.extend(step.recorded.states.iter().map(|(role, _)| *role).zip(next));
        let history = &self.states[&Role::History];
        Ok(report_latest(history.bytes(), history.shape.float(), 1, report))
    }

    /// Takes one step by `run`, and accounts for it.
    fn note(
        &mut self,
        step: &StepProgram,
        schedule: &Schedule<'_>,
        call: &Call<'_>,
        choice: Choice,
        run: impl FnOnce(Option<&Gpu>) -> Result<Vec<Phases>>,
    ) -> Result<()> {
        self.steps_left -= 1;
        if !self.decisions.is_empty() {
            run(choice.gpu.as_ref().map(|(gpu, _)| &**gpu))?
                .iter()
                .for_each(|it| self.later_steps.1.add(it));
            self.later_steps.0 += 1;
            return Ok(());
        }
        self.decisions = self.bridge.0.observe(call, choice, Instant::now(), run)?;
        let passes =
            step.passes.each_ref().map(|(pass, nodes)| (*pass, schedule.stages_among(nodes)));
        for (stage, decision) in self.decisions.iter_mut().enumerate() {
            let pass =
                passes.iter().find(|(_, stages)| stages[stage]).map_or(Pass::Update, |it| it.0);
            decision.shape = format!("{}: {}", format!("{pass:?}").to_lowercase(), decision.shape);
            self.bridge.0.log.record(decision);
        }
        Ok(())
    }

    fn run_resident(
        &mut self,
        (step, schedule, call): (&StepProgram, &Schedule<'_>, &Call<'_>),
        (choice, gpu, plans): (Choice, Arc<Gpu>, &[StagePlan]),
        most: usize,
        report: &mut Report<'_>,
    ) -> Result<ControlFlow<()>> {
        let (roles, hosts) =
            (Vec::from_iter(step.recorded.states.iter().map(|it| it.0)), self.states.clone());
        let (own, mut buffers) =
            self.residents.take().unwrap_or_else(|| (gpu.clone(), HashMap::new()));
        if !Arc::ptr_eq(&own, &gpu) {
            return Err(Error::Gpu("it was opened again in the midst of a training".into()));
        }
        let resident = |(role, (next, _)): (&Role, _)| Resident {
            host: hosts[role].bytes(),
            buffer: buffers.remove(role),
            next,
        };
        let states = Vec::from_iter(roles.iter().zip(schedule.outputs()).map(resident));
        let varying =
            Vec::from_iter(step.recorded.varying().into_iter().map(|varies| varies && most > 1));
        let (are_replayed, is_timed, mut replay) =
            (schedule.stages_among(&varying), self.decisions.is_empty(), None);
        self.note(step, schedule, call, choice, |_| {
            let (recorded, phases) =
                call.step_on_gpu((&gpu, plans), &states, &are_replayed, is_timed)?;
            replay = Some(recorded);
            Ok(phases)
        })?;
        let (Some(mut replay), Some(history)) =
            (replay, roles.iter().position(|it| *it == Role::History))
        else {
            return Err(Error::Invalid("a step keeps no losses".into()));
        };
        let (pool, shape) =
            (self.bridge.0.executor.cpu.copying_pool()?, hosts[&Role::History].shape);
        let (mut taken, mut unreported, mut flow) = (1, 1, ControlFlow::Continue(()));
        while unreported > 0 || (taken < most && flow.is_continue()) {
            let (started, mut losses) = (Instant::now(), [0u64; StepProgram::HISTORY]);
            let losses = &mut cast_slice_mut::<_, u8>(&mut losses)[..shape.bytes()];
            let round = |job: &mut Job<'_>| {
                let mut count = 0;
                while taken + count < most
                    && unreported + count < StepProgram::HISTORY
                    && (count == 0 || started.elapsed() < ROUND)
                {
                    replay.advance(job)?;
                    count += 1;
                }
                replay
                    .states()
                    .nth(history)
                    .map_or(Ok(()), |it| job.read_into(it, cast_slice_mut::<_, u32>(losses)))
                    .map(|()| count)
            };
            let count = gpu.run(&pool, &self.cancel, round)?;
            (taken, self.steps_left) = (taken + count, self.steps_left - count);
            self.later_steps.0 += count;
            self.later_steps.1.add(&Phases {
                kernel: started.elapsed(),
                bytes_downloaded: losses.len(),
                ..Phases::default()
            });
            flow = report_latest(
                losses,
                shape.float(),
                std::mem::take(&mut unreported) + count,
                report,
            );
        }
        buffers.extend(roles.into_iter().zip(replay.states().cloned()));
        self.residents = Some((gpu, buffers));
        Ok(flow)
    }
}
