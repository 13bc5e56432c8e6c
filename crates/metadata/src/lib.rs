//! Metadata records, the image that they build, and requests to the controller.
