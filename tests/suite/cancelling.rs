//! Cancelling a query and closing a database free the machine.
