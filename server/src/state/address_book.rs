//! How each rank of a job is reached. All get the outlines of all, and only the addresses that they ask for.

use farwin_proto::stretches;
use farwin_proto::v1::{Address, Contact, EndpointsAnswer, OutlineRun};

pub struct AddressBook {
    /// By rank.
    contacts: Vec<Contact>,
    outlines: Vec<OutlineRun>,
}

impl AddressBook {
    pub fn new(contacts: Vec<Contact>) -> Self {
        let runs = contacts.chunk_by(|one, next| one.outline == next.outline);
        let runs =
            runs.map(|run| OutlineRun { outline: run[0].outline.clone(), count: run.len() as u32 });
        Self { outlines: runs.collect(), contacts }
    }

    fn address(&self, rank: u32) -> Option<Address> {
        Some(Address { rank, address: self.contacts.get(rank as usize)?.address.clone() })
    }

    pub fn answer_for(&self, rank: u32) -> EndpointsAnswer {
        let wanted = stretches::ranks(&self.contacts[rank as usize].wanted);
        let addresses = wanted.take(self.contacts.len()).filter_map(|it| self.address(it));
        let addresses = Vec::from_iter(addresses);
        let ranks = addresses.iter().map(|it| it.rank);
        let crowded = stretches::of(ranks.filter(|&it| self.contacts[it as usize].crowded));
        EndpointsAnswer { outlines: self.outlines.clone(), addresses, crowded, failure: None }
    }
}
