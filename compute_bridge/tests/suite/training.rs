//! Training on both devices.

use compute_bridge::gcn::{Examples, Layers, NO_LABEL, Optimizer, Schedule, Training};
use compute_bridge::{Bridge, Cancel, Csr, Device, Element, Error, Matrix, Placement};
use parking_lot::Mutex;

use crate::analytics::{bridges, run};
use crate::support::Random;

const NODES: usize = 70;
const LAYERS: Layers = Layers { features: 3, hidden: 4, classes: 3 };
const ONE_STEP: Schedule = Schedule {
    epochs: 1,
    learning_rate: 1.0,
    dropout: 0.25,
    weight_decay: 0.0,
    optimizer: Optimizer::Sgd,
    seed: 4,
};

/// The graph is directed, so a backward pass that forgot to transpose it would show.
fn with_examples<T: Element, R>(work: impl FnOnce(Examples<'_, T>) -> R) -> R {
    let random = &mut Random(21);
    let [from, to] = [(); 2].map(|()| Vec::from_iter((0..200).map(|_| random.below(NODES) as u32)));
    let (weights, x) = (random.values::<T>(200), random.values::<T>(NODES * LAYERS.features));
    let graph = [[&to, &from], [&from, &to]].map(|[rows, columns]| {
        Csr::from_entries((NODES, NODES), rows, columns, |at| Some(weights[at])).unwrap()
    });
    let labels = Vec::from_iter(
        (0..NODES as u32).map(|node| if node % 4 == 3 { NO_LABEL } else { node % 4 }),
    );
    work(Examples {
        graph: graph.each_ref(),
        features: Matrix::new(&x, NODES, LAYERS.features).unwrap(),
        labels: &labels,
    })
}

/// The parameters afterwards, and each epoch's loss.
fn train<T: Element>(
    bridge: &(Bridge, Device),
    start: &[T],
    schedule: Schedule,
) -> (Vec<T>, Vec<f64>) {
    let losses = Mutex::new(Vec::new());
    let end = with_examples(|examples| {
        run(
            bridge,
            Training::new(examples, LAYERS, start, schedule, &|_, loss| losses.lock().push(loss))
                .unwrap(),
        )
    });
    (end, losses.into_inner())
}

#[test]
fn gradients_match_finite_differences() {
    let start: Vec<f64> = Random(2).values(LAYERS.lens().iter().sum());
    for bridge in bridges().iter().take(2) {
        let (end, _) = train(bridge, &start, ONE_STEP);
        let (decayed, _) = train(bridge, &start, Schedule { weight_decay: 0.5, ..ONE_STEP });
        for at in 0..start.len() {
            let loss_after = |step: f64| {
                let mut moved = start.clone();
                moved[at] += step;
                train(bridge, &moved, ONE_STEP).1[0]
            };
            let gradient = start[at] - end[at];
            let slope = (loss_after(1e-6) - loss_after(-1e-6)) / 2e-6;
            assert!(
                (gradient - slope).abs() < 1e-8 && slope != 0.0,
                "parameter {at} on the {}: {gradient} is not {slope}",
                bridge.1
            );
            let decay = if at < LAYERS.lens()[0] { 0.5 * start[at] } else { 0.0 };
            assert!((end[at] - decayed[at] - decay).abs() < 1e-14);
        }
    }
}

#[test]
fn adam_takes_the_same_steps_on_every_device() {
    fn check<T: Element>(bridges: &[(Bridge, Device)], tolerance: f64) {
        let start = LAYERS.initial_parameters::<T>(1);
        let adam = Schedule { learning_rate: 0.05, optimizer: Optimizer::Adam, ..ONE_STEP };
        let (expected, losses) = train(&bridges[0], &start, Schedule { epochs: 12, ..adam });
        assert!(losses[11] < losses[0]);
        for bridge in bridges {
            // Adam's first step is the learning rate, whatever the gradient.
            let (first, _) = train(bridge, &start, adam);
            assert!(
                first
                    .iter()
                    .zip(&start)
                    .all(|(&a, &b)| ((a - b).abs().widened() - 0.05).abs() < 1e-3)
            );
            let (found, own_losses) = train(bridge, &start, Schedule { epochs: 12, ..adam });
            assert!(
                found.iter().zip(&expected).all(|(&a, &b)| (a - b).abs().widened() < tolerance),
                "{found:?} {expected:?}"
            );
            assert!((own_losses[11] - losses[11]).abs() < tolerance);
        }
    }
    let bridges = bridges();
    check::<f32>(&bridges[..bridges.len().min(2)], 1e-4);
    check::<f64>(&bridges, 1e-12);
}

#[test]
fn training_can_be_cancelled() {
    for (bridge, device) in bridges().iter().take(2) {
        let cancel = Cancel::default();
        let start = LAYERS.initial_parameters::<f32>(0);
        let stop = |epoch, _| {
            if epoch == 2 {
                cancel.set();
            }
        };
        let placement = if *device == Device::Gpu { Placement::Gpu } else { Placement::Cpu };
        let outcome = with_examples(|examples| {
            bridge.run_until(
                &Training::new(
                    examples,
                    LAYERS,
                    &start,
                    Schedule { epochs: 1 << 30, ..ONE_STEP },
                    &stop,
                )
                .unwrap(),
                placement,
                &cancel,
            )
        });
        assert!(matches!(outcome, Err(Error::Cancelled)));
    }
}
