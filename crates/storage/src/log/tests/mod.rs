mod appends;
mod damage;
mod jobs;
mod model;
mod simulation;
