// Runs agents and clients of both JavaScript SDKs on behalf of e2e/harness.
// It prints its URL, and exits when its standard input closes.
import { once } from 'node:events';
import express from 'express';
import * as v1 from './v1.js';
import * as v03 from './v03.js';

const sdks = { js1: v1, js1compat: v1, js03: v03 };

async function listen(app) {
  const server = app.listen(0, '127.0.0.1');
  server.keepAliveTimeout = 0; // or a reused connection may close under a request
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

const app = express().use(express.json({ limit: '64mb' }));

// Starts an agent whose card names URL, and answers with where it really listens.
app.post('/agent', async ({ body }, res) => {
  res.json({ url: await listen(sdks[body.SDK].agent(body.URL, body.SDK === 'js1compat')) });
});

// Makes one call, and answers with a line for each event.
app.post('/call', async ({ body }, res) => {
  const left = new AbortController();
  res.on('close', () => left.abort());
  const options = {
    signal: left.signal,
    serviceParameters: body.Token ? { Authorization: `Bearer ${body.Token}` } : {},
  };
  // Without the slash, the SDKs' resolvers drop the last segment of the path.
  const url = body.URL.replace(/\/?$/, '/');
  try {
    for await (const event of sdks[body.SDK].call(url, body, options)) {
      res.write(JSON.stringify(event) + '\n');
    }
  } catch (error) {
    res.write(JSON.stringify({ thrown: `${error.name}: ${error.message}` }) + '\n');
  }
  res.end();
});

// One test's failure must not end the process that the others share.
process.on('unhandledRejection', console.error);
process.stdin.on('end', () => process.exit()).resume();
console.log(await listen(app));
