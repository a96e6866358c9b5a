//! Claude on Amazon Bedrock, Google Vertex AI and Microsoft Foundry, and OpenAI's models on Azure.
//!
//! Each type here describes an account on one cloud, and returns one of headstart's own model
//! builders with the URL, the headers and the credential filled in. Set any other option on that
//! builder as usual. Nothing is read from the environment unless you ask for it, and neither
//! `ANTHROPIC_API_KEY` nor `OPENAI_API_KEY` is ever sent to a cloud.
//!
//! ```no_run
//! use headstart::{Agent, model::Effort};
//! use headstart_cloud::Azure;
//!
//! let azure = Azure::new("my-resource").api_key(std::env::var("AZURE_API_KEY")?);
//! let model = azure.claude("claude-sonnet-5-6")?.effort(Effort::Low).build()?;
//! let agent = Agent::builder(model).build()?;
//! # Ok::<(), headstart::BoxError>(())
//! ```
//!
//! # Features
//!
//! Both are on by default. Azure needs neither.
//!
//! | feature | adds |
//! |---|---|
//! | `aws` | `Bedrock` |
//! | `google` | `Vertex` |
//!
//! # Servers
//!
//! | model | host |
//! |---|---|
//! | Bedrock, by an inference profile | `bedrock-runtime.REGION.amazonaws.com` |
//! | Bedrock, by a plain id | `bedrock-mantle.REGION.api.aws` |
//! | Vertex | `aiplatform.googleapis.com`, or the region's own |
//! | Foundry | `RESOURCE.services.ai.azure.com` |
//! | Azure OpenAI | `RESOURCE.openai.azure.com` |
//!
//! Tracing spans name the provider as `anthropic` or `openai`, whichever cloud serves the model.
//!
//! # What was tested
//!
//! No real cloud has been tried. `scripts/cloud/capture.py` saves what the Python SDKs `anthropic`
//! 2.25.0 and `openai` 3.76.1 send to a mock server, and the tests compare this crate's requests
//! with that: the path, the headers, Bedrock's signature and, except on Azure OpenAI, the default
//! host and the whole body. On Bedrock that covers only `bedrock-mantle`. Vertex's tokens come from
//! a mock. Google's application default credentials and AWS's default chain were never run.

mod azure;
#[cfg(feature = "aws")]
mod bedrock;
mod common;
#[cfg(feature = "google")]
mod google_token;
#[cfg(feature = "aws")]
mod sigv4;
#[cfg(feature = "google")]
mod vertex;

pub use crate::azure::Azure;
#[cfg(feature = "aws")]
pub use crate::bedrock::Bedrock;
#[cfg(feature = "google")]
pub use crate::vertex::Vertex;
