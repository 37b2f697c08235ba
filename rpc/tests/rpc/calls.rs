use futures::{StreamExt, TryStreamExt};
use staffa_common::{Error, ErrorKind};
use staffa_rpc::CallError;

use super::*;

#[derive(Serialize, Deserialize)]
struct Count(u32);

impl Call for Count {
    const NAME: &'static str = "count";
    type Reply = u32;
}

#[tokio::test]
async fn a_called_node_learns_the_callers_address() {
    let (first, second) = pair().await;
    let large = bytes::Bytes::from(vec![7; 20 << 20]);
    assert_eq!(first.call(NodeId(2), Echo(large.clone())).await.unwrap(), (NodeId(1), large));
    assert_eq!(second.call(NodeId(1), hello()).await.unwrap().0, NodeId(2));
}

#[tokio::test]
async fn a_node_calls_itself_with_no_port() {
    let network = Network::new(NodeId(1), None, Security::default());
    network.handle(async |_, Count(count)| if count > 0 { Ok(count) } else { Err(Error::invalid("zero")) });
    assert_eq!(network.call(NodeId(1), Count(3)).await.unwrap(), 3);
    assert!(
        matches!(network.call(NodeId(1), Count(0)).await, Err(CallError::Failed(error)) if error.message == "zero")
    );
}

#[tokio::test]
async fn a_call_that_no_handler_saw_is_told_from_one_that_got_no_reply() {
    let (first, second) = pair().await;
    assert!(matches!(first.call(NodeId(2), Count(1)).await, Err(CallError::NotSent(_))));
    assert!(matches!(first.call(NodeId(3), hello()).await, Err(CallError::NotSent(_))));
    let stopping = second.clone();
    second.handle(move |_, Count(_)| {
        stopping.shutdown();
        std::future::pending()
    });
    assert!(matches!(first.call(NodeId(2), Count(1)).await, Err(CallError::NoReply(_))));
    assert!(matches!(first.call(NodeId(2), hello()).await, Err(CallError::NotSent(_))));
    assert!(first.is_down(NodeId(2)));
}

#[tokio::test]
async fn a_node_is_found_at_its_new_address_once_it_calls() {
    let (first, second) = pair().await;
    let old = address(&second);
    second.shutdown();
    let moved = start(2, Some(7), Security::default()).await;
    moved.call_address(&address(&first), hello()).await.unwrap();
    first.learn(NodeId(2), old);
    assert_eq!(first.call(NodeId(2), hello()).await.unwrap().0, NodeId(1));
}

#[tokio::test]
async fn a_stream_ends_whole_or_in_an_error() {
    let (first, second) = pair().await;
    second.handle_stream(|_, Count(count)| match count {
        0 => futures::stream::iter([Ok(9)]).chain(futures::stream::pending()).boxed(),
        _ => futures::stream::iter((0..count).map(Ok)).boxed(),
    });
    let whole: Vec<u32> = first.stream(NodeId(2), Count(3)).await.unwrap().try_collect().await.unwrap();
    assert_eq!(whole, [0, 1, 2]);
    let mut endless = first.stream(NodeId(2), Count(0)).await.unwrap();
    assert_eq!(endless.next().await, Some(Ok(9)));
    second.shutdown();
    assert_eq!(endless.next().await.unwrap().unwrap_err().kind, ErrorKind::Unavailable);
}
