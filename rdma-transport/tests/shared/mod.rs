//! What runs unchanged on soft-RoCE and on the checker.

pub mod job;
pub mod scenarios;

use super::{Config, RdmaTransport};

/// Makes a test of each scenario, which opens its ranks with `$open`.
macro_rules! scenario_tests {
    ($(#[$attribute:meta])* $open:ident) => {
        scenario_tests!(@each [$(#[$attribute])*] $open;
            messages_keep_their_order_under_back_pressure_both_ways
            both_ends_may_connect_at_once
            a_rank_reaches_itself
            transfers_of_any_size_and_memory_arrive
            transfers_split_at_lowered_limits
            a_message_follows_the_writes_before_it
            one_sided_access_needs_nothing_from_the_target
            a_flood_of_puts_from_both_sides_ends
            atomics_apply_in_order
            a_queued_transfer_survives_the_end_of_its_registration
            a_stale_key_loses_the_link
            a_key_that_is_widened_by_one_byte_loses_the_link
            a_malformed_key_loses_the_link
            a_rank_of_another_job_is_never_connected
            a_dead_peer_is_reported_after_its_last_message
            closing_a_link_tells_only_the_peer
            a_link_that_was_reset_connects_again_from_either_end
            many_peers_share_the_receives_of_a_rank_that_is_stopped
        );
    };
    (@each $attributes:tt $open:ident; $($name:ident)*) => {
        $(scenario_tests!(@one $attributes $open; $name);)*
    };
    (@one [$($attribute:tt)*] $open:ident; $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            shared::scenarios::$name($open);
        }
    };
}
pub(crate) use scenario_tests;
