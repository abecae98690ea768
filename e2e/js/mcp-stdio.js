// A server of the official TypeScript SDK on stdio, with a tool for each way in which a program can misbehave.
import { spawn } from 'node:child_process';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';

const forever = (text) => process.stdout.write(text, () => setImmediate(forever, text));
let count = 0;
const tools = {
  count: () => ++count,
  pid: () => process.pid,
  env: () => JSON.stringify(process.env),
  print: () => (console.log('a line for people\n{"not": "MCP"}'), 'printed'),
  crash: () => (console.error(`dying with ${process.env.API_KEY}`), process.exit(3)),
  hang: () => { for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); },
  flood: () => new Promise(() => forever('noise\n'.repeat(10000))),
  endless: () => new Promise(() => forever('x'.repeat(65536))),
  // It starts a child, and neither ends with its input or on SIGTERM.
  linger: () => {
    const stay = 'process.on("SIGTERM", () => {}); setInterval(() => {}, 1000)';
    eval(stay);
    return `${process.pid} ${spawn(process.execPath, ['-e', stay], { stdio: 'ignore' }).pid}`;
  },
};
const server = new McpServer({ name: 'unruly', version: '1' });
for (const [name, run] of Object.entries(tools)) {
  server.registerTool(name, {}, async () => ({ content: [{ type: 'text', text: String(await run()) }] }));
}
await server.connect(new StdioServerTransport());
