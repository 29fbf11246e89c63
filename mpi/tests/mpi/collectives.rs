//! Collectives, communicators and topologies.

use crate::programs::c_programs;

c_programs! {
    collectives_deliver_every_part: "standard/collectives",
    communicators_groups_and_topologies_order_their_ranks: "standard/communicators",
}
