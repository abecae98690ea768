// An orchestrator of @google/adk. It is run as ../go/main.go is:
//
//   node orchestrator.js tool|sub-agent MODEL_URL HOPGUARD_URL
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { ClientFactory, JsonRpcTransportFactory } from '@a2a-js/sdk/client';
import { AgentTool, BaseLlm, LlmAgent, RemoteA2AAgent, toA2a } from '@google/adk';
import express from 'express';

const [use, modelURL, hopguard] = process.argv.slice(2);

// The server at modelURL is posted the conversation, and answers with one part.
class Scripted extends BaseLlm {
  async *generateContentAsync(request) {
    const reply = await fetch(modelURL, { method: 'POST', body: JSON.stringify(request.contents) });
    yield { content: { role: 'model', parts: [await reply.json()] } };
  }
}

// This is all that hopguard asks of an agent: it sends on the token that came with its task.
const token = new AsyncLocalStorage();
const fetchImpl = (url, init) => fetch(url, { ...init, headers: { ...init.headers, Authorization: token.getStore() } });
const clientFactory = new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl })] });

const remotes = ['hotels', 'payments'].map(
  (name) => new RemoteA2AAgent({ name, description: name, agentCard: `${hopguard}/agents/${name}/`, clientFactory }),
);
const travel = new LlmAgent({
  name: 'travel',
  description: 'Books trips',
  model: new Scripted({ model: 'scripted' }),
  ...(use === 'tool' ? { tools: remotes.map((agent) => new AgentTool({ agent })) } : { subAgents: remotes }),
});

const app = express().use(express.json(), (request, _, next) => token.run(request.headers.authorization, next));
const server = app.listen(0, '127.0.0.1');
await once(server, 'listening');
const { port } = server.address();
await toA2a(travel, { app, host: '127.0.0.1', port, allowUnauthenticated: true });
console.log(`http://127.0.0.1:${port}`);
process.stdin.resume().on('end', () => process.exit());
