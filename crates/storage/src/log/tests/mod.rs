mod appends;
mod damage;
mod jobs;
mod life;
mod model;
mod simulation;
