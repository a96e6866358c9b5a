//! Amazon Bedrock.

use std::{fmt, sync::Arc};

use aws_credential_types::provider::ProvideCredentials;
use headstart::{
    Error, ErrorKind,
    model::{AnthropicBuilder, transport::Transport},
};

use crate::{
    common::{claude_at, host_label},
    sigv4,
};

/// Claude in one region of Amazon Bedrock. Its `Debug` shows no credential.
///
/// ```
/// use aws_credential_types::Credentials;
/// use headstart_cloud::Bedrock;
///
/// let keys = Credentials::new("DUMMYACCESSKEY", "dummy-secret", None, None, "example");
/// let bedrock = Bedrock::new("us-east-1").credentials(keys);
/// let model = bedrock.claude("global.anthropic.claude-sonnet-5-5")?.build()?;
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Bedrock {
    region: String,
    endpoint: Option<String>,
    auth: Option<Auth>,
    transport: Transport,
}

#[derive(Clone)]
enum Auth {
    ApiKey(String),
    Signature(Arc<dyn ProvideCredentials>),
}

impl Bedrock {
    /// Bedrock in this region, such as `us-east-1`.
    pub fn new(region: impl Into<String>) -> Self {
        Self { region: region.into(), endpoint: None, auth: None, transport: Transport::default() }
    }

    /// Signs in with a Bedrock API key, which is sent as a bearer token.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.auth = Some(Auth::ApiKey(key.into()));
        self
    }

    /// Signs each request with credentials from any of the AWS SDK's providers, such as the default
    /// chain that `aws-config` loads.
    ///
    /// They are fetched again shortly before they expire. After a 401 or a 403 they are fetched
    /// again too, and if they have changed, the request is sent once more.
    pub fn credentials(mut self, provider: impl ProvideCredentials + 'static) -> Self {
        self.auth = Some(Auth::Signature(Arc::new(provider)));
        self
    }

    /// Sets the scheme and the host, as for a VPC endpoint. `/anthropic` is added to it.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sets the transport of each model whose builder sets none. It gets requests that are signed.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    /// The model with this Bedrock id, such as `global.anthropic.claude-sonnet-5-5`.
    ///
    /// An inference profile, whose id has a prefix such as `global.` or `us.` or is an ARN, is served
    /// by the `bedrock-runtime` endpoint. A plain id goes to `bedrock-mantle`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the region is malformed, or there is neither a key nor credentials.
    pub fn claude(&self, model: impl Into<String>) -> Result<AnthropicBuilder, Error> {
        let region = host_label(&self.region, "the AWS region", "us-east-1")?;
        let model = model.into();
        let is_runtime = match self.endpoint.as_deref() {
            Some(endpoint) if endpoint.contains("bedrock-runtime") => true,
            Some(endpoint) if endpoint.contains("bedrock-mantle") => false,
            _ => model.starts_with("arn:") || model.contains(".anthropic."),
        };
        let service = if is_runtime { "bedrock" } else { "bedrock-mantle" };
        let url = match &self.endpoint {
            Some(endpoint) => format!("{}/anthropic", endpoint.trim().trim_end_matches('/')),
            None if is_runtime => {
                format!("https://bedrock-runtime.{region}.amazonaws.com/anthropic")
            }
            None => format!("https://bedrock-mantle.{region}.api.aws/anthropic"),
        };
        let builder = claude_at(url, model).transport(self.transport.clone());
        match &self.auth {
            Some(Auth::ApiKey(key)) => Ok(builder.auth_token(key)),
            Some(Auth::Signature(provider)) => {
                let (provider, region) = (provider.clone(), region.to_owned());
                let sign = move |inner| sigv4::signing(inner, provider.clone(), &region, service);
                Ok(builder.adapt_transport(sign))
            }
            None => Err(Error::new(ErrorKind::Config, "Bedrock needs `api_key` or `credentials`")),
        }
    }
}

impl fmt::Debug for Bedrock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bedrock").field("region", &self.region).finish_non_exhaustive()
    }
}
