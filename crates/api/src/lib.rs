//! The dispatch table and the request handlers.
