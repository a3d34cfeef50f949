//! Training on both devices.

use std::ops::ControlFlow;

use compute_bridge::{
    Bridge, Cancel, Constant, Decision, Descent, Device, Element, Error, FloatType, Function,
    Method, Optimizer, Parameter, Placement, Reduce, RowFunction, Tape, Var,
};

use crate::analytics::bridges;
use crate::support::Random;

const ROWS: usize = 40;
const WIDTH: usize = 4;
const SGD: Optimizer = Optimizer { method: Method::Sgd { momentum: 0.0 }, learning_rate: 0.1 };

/// Vectors for each row, a matrix, and a scalar.
type Values = [Vec<f64>; 3];

fn start() -> Values {
    let random = &mut Random(8);
    [ROWS * WIDTH, WIDTH * WIDTH, 1].map(|len| random.values(len))
}

fn descent<'b>(
    (bridge, device): &'b (Bridge, Device),
    float: FloatType,
    values: &Values,
    plan: (Optimizer, usize),
    cancel: &Cancel,
) -> Descent<'b> {
    let parameter = |(values, width): (&Vec<f64>, _)| Parameter {
        start: Constant::rounded(float, values.clone(), width),
        weight_decay: 0.01,
    };
    let parameters = values.iter().zip([Some(WIDTH), Some(WIDTH), None]).map(parameter).collect();
    bridge.descent(
        parameters,
        plan,
        if *device == Device::Gpu { Placement::Gpu } else { Placement::Cpu },
        cancel.clone(),
    )
}

/// A loss that passes through every kind of node, and through `function`.
fn loss(tape: &Tape, function: Function) -> Var<'_> {
    let ([x, w, s], random) = ([0, 1, 2].map(|at| tape.parameter(at)), &mut Random(4));
    let [from, to] = [(); 2].map(|()| {
        tape.index((0..150).map(|_| random.below(ROWS - 3) as u32).collect(), ROWS).unwrap()
    });
    let positive = x.gather(from).times(w, false).map(Function::Sigmoid) + s * s;
    let mixed = if function.parameters().len() == 1 {
        (positive + x.gather(to) * x.gather(to)).map(function)
    } else {
        positive.apply(function, x.gather(to).map(Function::Exp))
    };
    let pooled =
        mixed.scatter(Reduce::Sum, to).concat(mixed.scatter(Reduce::Max, from)).slice(2..2 + WIDTH)
            + x;
    let scores = pooled.times(w.transposed().unwrap(), true).along_rows(RowFunction::LogSoftmax);
    (scores.along_rows(RowFunction::Norm) + pooled.along_rows(RowFunction::Min)).total(ROWS)
        * s.number(0.01)
}

fn widened(constant: &Constant) -> Vec<f64> {
    compute_bridge::with_float!(constant.shape().float(), T => bytemuck::cast_slice::<_, T>(constant.bytes()).iter().map(|it| it.widened()).collect())
}

fn gradients(bridge: &(Bridge, Device), values: &Values, function: Function) -> Vec<Vec<f64>> {
    let mut descent = descent(bridge, FloatType::F64, values, (SGD, 0), &Cancel::default());
    let tape = descent.tape();
    let recorded = descent.gradients(&tape, loss(&tape, function)).unwrap();
    let (outputs, decisions) = descent.run_recorded(&recorded).unwrap();
    assert!(decisions.iter().all(|it| it.device == bridge.1), "{decisions:#?}");
    outputs.iter().map(|it| widened(it)).collect()
}

#[test]
fn the_derivative_of_every_function_matches_finite_differences() {
    let (bridges, random) = (bridges(), &mut Random(6));
    for &function in Function::ALL.iter().filter(|it| it.is_differentiable()) {
        let found = Vec::from_iter(
            bridges.iter().take(2).map(|bridge| gradients(bridge, &start(), function)),
        );
        for parameter in 0..3 {
            let direction: Vec<f64> = random.values(start()[parameter].len());
            let [after, before] = [1e-6, -1e-6].map(|step| {
                let mut moved = start();
                moved[parameter]
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(value, way)| *value += step * way);
                gradients(&bridges[0], &moved, function)[0][0]
            });
            for gradients in &found {
                let slope: f64 =
                    gradients[1 + parameter].iter().zip(&direction).map(|(a, b)| a * b).sum();
                assert!(
                    (slope - (after - before) / 2e-6).abs() < 1e-6 * (1.0 + slope.abs()),
                    "{function:?}, {parameter}: {slope} is not {}",
                    (after - before) / 2e-6
                );
            }
        }
    }
}

/// The losses and the parameters after `calls` times `each` steps.
fn train(
    bridge: &(Bridge, Device),
    float: FloatType,
    optimizer: Optimizer,
    [calls, each]: [usize; 2],
) -> (Vec<f64>, Vec<Decision>) {
    let (mut descent, mut results) = (
        descent(bridge, float, &start(), (optimizer, calls * each), &Cancel::default()),
        Vec::new(),
    );
    for _ in 0..calls {
        let (tape, mut report) = (descent.tape(), |loss| {
            results.push(loss);
            ControlFlow::Continue(())
        });
        descent.steps(&tape, loss(&tape, Function::Tanh), each, &mut report).unwrap();
    }
    let (parameters, decisions) = descent.finish().unwrap();
    results.extend(parameters.iter().flat_map(|it| widened(it)));
    (results, decisions)
}

#[test]
fn each_optimizer_takes_its_textbook_steps_on_every_device() {
    const STEPS: usize = 20;
    let bridges = bridges();
    for method in [Method::Sgd { momentum: 0.0 }, Method::Sgd { momentum: 0.8 }, Method::Adam] {
        let (optimizer, mut values, mut expected) =
            (Optimizer { method, learning_rate: 0.01 }, start(), Vec::new());
        let mut moments = vec![[0.0; 2]; values.concat().len()];
        for step in 1..=STEPS as i32 {
            let derived = gradients(&bridges[0], &values, Function::Tanh).concat();
            expected.push(derived[0]);
            for ((value, gradient), [mean, square]) in
                values.iter_mut().flatten().zip(&derived[1..]).zip(&mut moments)
            {
                let gradient = gradient + 0.01 * *value;
                *value -= 0.01
                    * match method {
                        Method::Sgd { momentum } => {
                            *mean = momentum * *mean + gradient;
                            *mean
                        }
                        Method::Adam => {
                            (*mean, *square) = (
                                0.9 * *mean + 0.1 * gradient,
                                0.999 * *square + 0.001 * gradient * gradient,
                            );
                            *mean
                                / (1.0 - 0.9f64.powi(step))
                                / ((*square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8)
                        }
                    };
            }
        }
        expected.extend(values.concat());
        for (bridge, (float, tolerance)) in bridges
            .iter()
            .flat_map(|it| [(it, (FloatType::F64, 1e-9)), (it, (FloatType::F32, 1e-3))])
        {
            let (found, _) = train(bridge, float, optimizer, [1, STEPS]);
            assert!(
                found.len() == expected.len()
                    && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance),
                "{method:?} on the {}",
                bridge.1
            );
            assert_eq!(train(bridge, float, optimizer, [4, STEPS / 4]).0, found);
        }
    }
}

#[test]
fn only_the_losses_and_the_result_come_back_from_the_gpu() {
    let bridges = bridges();
    let Some(gpu) = bridges.get(1) else { return };
    let (results, decisions) =
        train(gpu, FloatType::F32, Optimizer { method: Method::Adam, ..SGD }, [1, 40]);
    assert!(decisions.iter().all(|it| it.device == Device::Gpu));
    assert_eq!(
        decisions.last().map(|it| (it.kernel, it.phases.bytes_uploaded)),
        Some(("train_resident", 0))
    );
    let downloaded: usize = decisions.iter().map(|it| it.phases.bytes_downloaded).sum();
    assert!(downloaded <= size_of::<f32>() * (results.len() + 16 * 40), "{downloaded}");
}

#[test]
fn training_can_be_cancelled() {
    for bridge in bridges().iter().take(2) {
        let cancel = Cancel::default();
        let mut descent = descent(bridge, FloatType::F32, &start(), (SGD, 1 << 30), &cancel);
        let (tape, mut stop) = (descent.tape(), |_| {
            cancel.set();
            ControlFlow::Continue(())
        });
        assert!(matches!(
            descent.steps(&tape, loss(&tape, Function::Add), 1 << 30, &mut stop),
            Err(Error::Cancelled)
        ));
    }
}

#[test]
fn exp_and_ln_cover_the_range_of_f64_on_the_gpu() {
    let exponents = Vec::from_iter((-70..=70).map(|it| f64::from(it) * 10.013));
    for bridge in bridges().iter().take(2) {
        let mut descent = descent(bridge, FloatType::F64, &start(), (SGD, 0), &Cancel::default());
        let tape = descent.tape();
        let grown = tape.constant(&Constant::new(exponents.clone(), None)).map(Function::Exp);
        let (outputs, decisions) =
            descent.evaluate(&tape, &[grown, grown.map(Function::Ln)]).unwrap();
        assert!(decisions.iter().all(|it| it.device == bridge.1));
        for ((x, grown), back) in
            exponents.iter().zip(widened(&outputs[0])).zip(widened(&outputs[1]))
        {
            assert!(
                (grown / x.exp() - 1.0).abs() < 1e-12 && (back - x).abs() < 1e-12,
                "{x}: {grown:e}, {back}"
            );
        }
    }
}
