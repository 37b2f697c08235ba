#[derive(Default)]
pub struct Advisor;
impl staffa_schema::Advice for crate::QueryContext {
    fn view_proposals(&self) -> Vec<staffa_schema::ViewProposal> {
        Vec::new()
    }
}
