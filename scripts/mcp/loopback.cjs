// Preloaded into Node programs that have no option for their host, so that they listen on
// 127.0.0.1 and not on every interface. It hooks the step below `listen`: passing a host to that
// makes it asynchronous, and the conformance suite reads its port at once.
const { Server } = require("node:net");
const bind = Server.prototype._listen2;
if (!bind) throw new Error("this version of Node cannot be kept to loopback");

Server.prototype._listen2 = function (address, port, family, ...rest) {
  if (!address && port >= 0) [address, family] = ["127.0.0.1", 4];
  return bind.call(this, address, port, family, ...rest);
};
