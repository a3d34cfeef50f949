//! Whatever the parser accepts is carried out or refused by name.
