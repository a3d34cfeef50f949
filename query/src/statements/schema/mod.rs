//! The statements that define tables, views and schemas.

mod alter;
mod constraints;
mod create;
mod define;
mod indexes;
