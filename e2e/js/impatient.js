// An agent on Node's own HTTP server that closes a connection once it has been
// idle for the milliseconds in its argument. GET /count says how many messages it
// got, and how many of them differed. It prints its URL, and exits when its
// standard input closes.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const got = [];
const server = createServer(async (req, res) => {
  // Node adds a margin of its own to keepAliveTimeout. This replaces the timer that it sets.
  res.on('finish', () => req.socket.setTimeout(Number(process.argv[2])));
  res.setHeader('Content-Type', 'application/json');
  if (req.url === '/count') {
    return res.end(JSON.stringify({ got: got.length, distinct: new Set(got).size }));
  }
  if (req.method === 'GET') {
    return res.end(JSON.stringify({ name: 'Impatient', supportedInterfaces: [{ url: '/rpc', protocolBinding: 'JSONRPC', protocolVersion: '1.0' }] }));
  }
  const { id, params } = await json(req);
  got.push(params.message.messageId);
  res.end(JSON.stringify({ jsonrpc: '2.0', id, result: { message: { messageId: 'm', role: 'ROLE_AGENT', parts: [{ text: 'done' }] } } }));
}).listen(0, '127.0.0.1');
await once(server, 'listening');
process.stdin.on('end', () => process.exit()).resume();
console.log(`http://127.0.0.1:${server.address().port}`);
