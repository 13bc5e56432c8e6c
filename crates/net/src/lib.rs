//! Listeners, connections and the memory budget.
