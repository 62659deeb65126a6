//! How Envoy sends bodies, which decides what each message must be answered with.

use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::BodySendMode;
use envoy_types::pb::envoy::service::ext_proc::v3::ProtocolConfiguration;
use tonic::Status;

/// One direction's body mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BodyMode {
    /// Chunks arrive unasked, and each has to be sent back
    FullDuplex,
    /// The body arrives as one message
    Buffered,
    /// Chunks arrive, and each is acknowledged
    Streamed,
    /// The body is not sent
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Modes {
    pub request: BodyMode,
    pub response: BodyMode,
}

impl TryFrom<ProtocolConfiguration> for Modes {
    type Error = Status;

    fn try_from(config: ProtocolConfiguration) -> Result<Self, Status> {
        let convert = |mode| match BodySendMode::try_from(mode) {
            Ok(BodySendMode::FullDuplexStreamed) => Ok(BodyMode::FullDuplex),
            Ok(BodySendMode::Buffered | BodySendMode::BufferedPartial) => Ok(BodyMode::Buffered),
            Ok(BodySendMode::Streamed) => Ok(BodyMode::Streamed),
            Ok(BodySendMode::None) => Ok(BodyMode::None),
            Ok(BodySendMode::Grpc) | Err(_) => Err(Status::unimplemented(
                "podpick serves the body modes FULL_DUPLEX_STREAMED, BUFFERED, BUFFERED_PARTIAL, STREAMED and NONE",
            )),
        };
        Ok(Self {
            request: convert(config.request_body_mode)?,
            response: convert(config.response_body_mode)?,
        })
    }
}
