//! A scripted model for testing headstart agents, in process or over HTTP.
