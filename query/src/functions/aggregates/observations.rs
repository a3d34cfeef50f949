//! The accumulator of the statistics: checks each row, and streams it into a summary.

use algebra::{Dense, LeastSquares, Moments};
use compute_bridge::with_float;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Accumulator;

use super::bulk::Bulk;
use super::statistics::Kind;
use crate::functions::linear_algebra::{Solvers, column_of};
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensors, dense_column};

/// A regression keeps up to three times as many rows as it has columns.
const MOST_BYTES: usize = 8 << 30;
/// Fewer values than this do not repay a call of a kernel.
const LEAST_BULK_VALUES: usize = 1 << 16;

/// What all rows of a group must agree on.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Form {
    features: usize,
    targets: usize,
    /// k, lambda or 0.
    parameter: f64,
}

#[derive(Debug)]
enum Summary {
    Moments(Moments),
    Fit(LeastSquares),
}

#[derive(Debug)]
pub(super) struct Observations {
    kind: Kind,
    solvers: Solvers,
    result: DataType,
    /// `None` until there has been a row.
    seen: Option<(Form, Summary)>,
    /// For the matrices that the moments are turned into, which DataFusion never hears of.
    workspace: Option<MemoryReservation>,
}

impl Observations {
    pub fn new(kind: Kind, solvers: Solvers, result: DataType) -> Self {
        Self { kind, solvers, result, seen: None, workspace: None }
    }

    fn is_regression(&self) -> bool {
        matches!(self.kind, Kind::LeastSquares | Kind::Ridge)
    }

    fn parameter_position(&self) -> Option<usize> {
        matches!(self.kind, Kind::Components | Kind::Ridge)
            .then_some(1 + usize::from(self.is_regression()))
    }

    fn start(&mut self, Form { features, targets, parameter }: Form) -> Result<Summary> {
        let name = self.solvers.function;
        if features == 0 || (targets == 0 && self.is_regression()) {
            exec_err!("{name}: a vector is empty")
        } else if self.kind == Kind::Components && !(1.0..=features as f64).contains(&parameter) {
            exec_err!("{name}: k must be from 1 to {features}, not {parameter}")
        } else if !(0.0..f64::INFINITY).contains(&parameter) {
            exec_err!("{name}: lambda must be a finite number from 0, not {parameter}")
        } else if self.is_regression() {
            Shape::Matrix(features, targets).within_limit()?;
            Ok(Summary::Fit(LeastSquares::new(features, targets)))
        } else {
            let bytes = Shape::Matrix(features, features).within_limit()?.len() * size_of::<f64>();
            let matrices = if self.kind == Kind::Components { 6 } else { 4 };
            self.workspace = Some(self.solvers.engine.memory.reserve(name, matrices * bytes)?);
            Ok(Summary::Moments(Moments::new(features)))
        }
    }

    fn add(
        &mut self,
        form: Form,
        add: impl FnOnce(&mut Summary, &Solvers) -> Result<()>,
    ) -> Result<()> {
        let (first, summary) = match &mut self.seen {
            Some(seen) => seen,
            None => {
                let summary = self.start(form)?;
                self.seen.insert((form, summary))
            }
        };
        let name = self.solvers.function;
        let sizes = [(first.features, form.features), (first.targets, form.targets)];
        if let Some((a, b)) = sizes.into_iter().find(|(a, b)| a != b) {
            return exec_err!("{name}: the shapes [{a}] and [{b}] differ");
        }
        if first.parameter != form.parameter {
            return exec_err!(
                "{name}: its last argument must be the same in every row of a group, but is {} and {}",
                first.parameter,
                form.parameter
            );
        }
        add(summary, &self.solvers)?;
        if self.size() > MOST_BYTES {
            return exec_err!(
                "{name}: this many rows of {} columns are past the limit of 8 GiB",
                form.features
            );
        }
        Ok(())
    }

    /// The arguments after x: the targets, and k or lambda.
    fn read_others(&self, arguments: &[ArrayRef]) -> Result<[Option<Tensors<f64>>; 2]> {
        let read = |position: usize| Tensors::new(self.solvers.function, &arguments[position]);
        let targets = self.is_regression().then(|| read(1));
        Ok([targets.transpose()?, self.parameter_position().map(read).transpose()?])
    }

    /// Adds all rows at once, and says so, if they are many and all of one form.
    fn add_bulk<T: Real>(&mut self, arguments: &[ArrayRef]) -> Result<bool> {
        let x = Tensors::<T>::new(self.solvers.function, &arguments[0])?;
        let Some((shape, x)) = x.dense().filter(|(_, x)| x.len() >= LEAST_BULK_VALUES) else {
            return Ok(false);
        };
        let mut arguments = arguments.to_vec();
        if let Some(parameters) = self.parameter_position().map(|it| &mut arguments[it]) {
            // Comparing them as they are spares converting one for each row.
            let Some(rest) = parameters.len().checked_sub(1) else { return Ok(false) };
            if *parameters.slice(0, rest) != *parameters.slice(1, rest) {
                return Ok(false);
            }
            *parameters = parameters.slice(0, 1);
        }
        let others = self.read_others(&arguments)?;
        let [y, parameters] = others.each_ref().map(|argument| match argument {
            Some(argument) => argument.dense().map(|(shape, values)| (shape.len(), &values[..])),
            None => Some((0, &[][..])),
        });
        let (Some((targets, y)), Some((_, parameters))) = (y, parameters) else {
            return Ok(false);
        };
        let (features, parameter) = (shape.len(), parameters.first().copied().unwrap_or(0.0));
        if x.len() < features * (features + targets) {
            return Ok(false);
        }
        self.add(Form { features, targets, parameter }, |summary, solvers| {
            let bulk = Bulk { solvers, x, width: features };
            match summary {
                Summary::Moments(moments) => bulk.add_to_moments(moments),
                Summary::Fit(fit) => bulk.add_to_fit(y, fit),
            }
        })?;
        Ok(true)
    }

    /// Other partitions are busy with their own rows, so this uses one thread, but for its products.
    fn add_each(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let x = Tensors::<f64>::new(self.solvers.function, &arguments[0])?;
        let [y, parameter] = self.read_others(arguments)?;
        let mut joined = Vec::new();
        for row in 0..arguments[0].len() {
            let [x, y, parameter] = [Some(&x), y.as_ref(), parameter.as_ref()].map(|argument| {
                let given = argument.map(|argument| argument.get(row)).transpose();
                given.map(|given| given.flatten().map_or(&[][..], |given| given.values))
            });
            let (x, y, parameter) = (x?, y?, parameter?.first().copied().unwrap_or(0.0));
            self.add(
                Form { features: x.len(), targets: y.len(), parameter },
                |summary, solvers| {
                    solvers.run(0, |context| match summary {
                        Summary::Moments(moments) => moments.push(context, x),
                        Summary::Fit(fit) => {
                            joined.clear();
                            joined.extend(x.iter().chain(y));
                            fit.push(context, &joined)
                        }
                    })
                },
            )?;
        }
        Ok(())
    }
}

/// The rows of `columns` that have no NULL. Nothing is copied if those are all.
pub(crate) fn without_null_rows(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let add = |nulls: Option<NullBuffer>, column: &ArrayRef| {
        NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
    };
    let Some(nulls) = columns.iter().fold(None, add).filter(|it| it.null_count() > 0) else {
        return Ok(columns.to_vec());
    };
    let is_whole = BooleanArray::from(nulls.into_inner());
    columns.iter().map(|column| Ok(filter(column, &is_whole)?)).collect()
}

impl Accumulator for Observations {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let arguments = &without_null_rows(arguments)?;
        let is_added = match TensorType::of(arguments[0].data_type()) {
            Some(x) => with_float!(x.dtype, T => self.add_bulk::<T>(arguments)?),
            None => false,
        };
        if is_added { Ok(()) } else { self.add_each(arguments) }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut values = Vec::new();
        if let Some((Form { features, targets, parameter }, summary)) = &mut self.seen {
            values.extend([*features as f64, *targets as f64, *parameter]);
            values.extend(self.solvers.run(0, |context| match summary {
                Summary::Moments(moments) => moments.state(context),
                Summary::Fit(fit) => fit.state(context),
            })?);
        }
        let open = TensorType { dtype: compute_bridge::FloatType::F64, shape: Shape::Vector(None) };
        let list = dense_column(open, Shape::Vector(values.len()), 1, values.into(), None)?;
        Ok(vec![ScalarValue::try_from_array(&list, 0)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let rows = states[0].len();
        let states = Tensors::<f64>::new(self.solvers.function, &states[0])?;
        for row in 0..rows {
            if let Some(&[features, targets, parameter, ref state @ ..]) = states.if_sound(row) {
                let form =
                    Form { features: features as usize, targets: targets as usize, parameter };
                self.add(form, |summary, solvers| {
                    solvers.run(0, |context| match summary {
                        Summary::Moments(moments) => moments.merge(context, state),
                        Summary::Fit(fit) => fit.merge(context, state),
                    })
                })?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (kind, mut results) = (self.kind, None::<Vec<Dense>>);
        if let Some((Form { features, parameter, .. }, summary)) = &mut self.seen {
            results = self.solvers.run(features.saturating_mul(*features), |context| {
                Ok(match (summary, kind) {
                    (Summary::Fit(fit), _) => Some(vec![fit.coefficients(context, *parameter)?]),
                    (Summary::Moments(moments), Kind::Components) => {
                        moments.principal_components(context, *parameter as usize)?.map(Vec::from)
                    }
                    (Summary::Moments(moments), Kind::Correlation) => {
                        moments.correlation(context)?.map(|only| vec![only])
                    }
                    (Summary::Moments(moments), _) => {
                        moments.covariance(context)?.map(|only| vec![only])
                    }
                })
            })?;
        }
        let results = results.map(|it| it.into_iter().map(Into::into).collect());
        ScalarValue::try_from_array(&column_of(&self.result, &[results])?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.seen {
                Some((_, Summary::Moments(moments))) => moments.bytes(),
                Some((_, Summary::Fit(fit))) => fit.bytes(),
                None => 0,
            }
    }
}
