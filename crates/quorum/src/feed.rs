//! The committed image, for this node's readers and for the brokers that follow it.

use std::sync::Arc;

use klamm_metadata::Image;
use tokio::sync::watch;

#[derive(Default)]
pub struct Feed {
    images: watch::Sender<Arc<Image>>,
}

impl Feed {
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub fn publish(&self, image: Arc<Image>) {
        self.images.send_replace(image);
    }
}
