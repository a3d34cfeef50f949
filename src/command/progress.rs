//! Progress bars. They draw on standard error, and only if that is a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

/// Calls `work` with a function that takes the number of steps done, and of all steps.
pub fn with_steps<R>(work: impl FnOnce(&dyn Fn(usize, usize)) -> R) -> R {
    let bar = ProgressBar::no_length().with_style(style("measuring {wide_bar} {pos}/{len}"));
    let outcome = work(&|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    outcome
}

/// Shows the line of a long statement, and stays hidden during a short one.
pub struct StatementBar {
    bar: ProgressBar,
    is_shown: bool,
}

impl StatementBar {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden().with_style(style("{msg}")), is_shown: false }
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn show(&mut self, line: String) {
        if !std::mem::replace(&mut self.is_shown, true) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_message(line);
    }
}

impl Drop for StatementBar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
