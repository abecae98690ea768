// An official TypeScript client of MCP. It lists the tools, makes each call, and prints what came of it as JSON.
// Usage: node mcp-client.js 1|2 URL TOKEN '[{"name": ..., "arguments": ...}]' [ROOT]
const [major, url, token, calls, root] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } = major === '2'
  ? await import('@modelcontextprotocol/client')
  : { ...await import('@modelcontextprotocol/sdk/client/index.js'), ...await import('@modelcontextprotocol/sdk/client/streamableHttp.js') };

const client = new Client({ name: 'test', version: '1' }, { capabilities: root ? { roots: {} } : {} });
let rootsAsked = Promise.resolve();
if (root) {
  const { ListRootsRequestSchema } = await import('@modelcontextprotocol/sdk/types.js');
  const roots = root.split(',').map((path) => ({ uri: `file://${path}` }));
  rootsAsked = new Promise((resolve) => client.setRequestHandler(ListRootsRequestSchema, () => (resolve(), { roots })));
}
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
await client.connect(transport);
const { tools } = await client.listTools(); // from now on the client checks each result against its outputSchema
await rootsAsked;

async function callAsTask(call) {
  for await (const step of client.experimental.tasks.callToolStream(call, undefined, { task: { ttl: 60000 } })) {
    if (step.type === 'error') throw step.error;
    if (step.type === 'result') return step.result;
  }
}

const results = [];
for (const { until, asTask, ...call } of JSON.parse(calls)) {
  let result = await (asTask ? callAsTask(call) : client.callTool(call));
  while (until && !JSON.stringify(result).includes(until)) {
    await new Promise((resolve) => setTimeout(resolve, 50));
    result = await client.callTool(call);
  }
  results.push(result);
}
await transport.terminateSession();
await client.close();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
