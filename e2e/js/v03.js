// An agent and a client of @a2a-js/sdk 0.3.
import { randomUUID } from 'node:crypto';
import express from 'express';
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from 'a2a-v03/client';
import { DefaultRequestHandler, InMemoryTaskStore } from 'a2a-v03/server';
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from 'a2a-v03/server/express';
import { card, executor } from './script.js';

const message = (role, text) => ({ kind: 'message', messageId: randomUUID(), role, parts: [{ kind: 'text', text }] });

const dialect = {
  text: (request) => request.userMessage.parts[0].text ?? '',
  publisher: ({ taskId, contextId, task, userMessage }, bus) => ({
    message: (text) => bus.publish({ ...message('agent', text), contextId }),
    task: () => task || bus.publish({ kind: 'task', id: taskId, contextId, status: { state: 'submitted' }, history: [userMessage] }),
    status: (state, text) =>
      bus.publish({ kind: 'status-update', taskId, contextId, final: state !== 'working', status: { state, message: text && message('agent', text) } }),
    chunk: (text, last) =>
      bus.publish({ kind: 'artifact-update', taskId, contextId, append: last, lastChunk: last, artifact: { artifactId: 'a1', parts: [{ kind: 'text', text }] } }),
  }),
};

export function agent(url) {
  const interfaces = { protocolVersion: '0.3.0', url: `${url}/rpc`, preferredTransport: 'JSONRPC', additionalInterfaces: [{ url: `${url}/rest`, transport: 'HTTP+JSON' }] };
  const requestHandler = new DefaultRequestHandler({ ...card, ...interfaces }, new InMemoryTaskStore(), executor(dialect));
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
  return express()
    .use('/.well-known/agent-card.json', agentCardHandler({ agentCardProvider: requestHandler }))
    .use('/rpc', jsonRpcHandler(options))
    .use('/rest', restHandler(options));
}

export async function* call(url, c, options) {
  const Transport = c.Binding === 'JSONRPC' ? JsonRpcTransportFactory : RestTransportFactory;
  const client = await new ClientFactory({ transports: [new Transport()] }).createFromUrl(url);
  const send = {
    message: { ...message('user', c.Text), taskId: c.TaskID || undefined, contextId: c.ContextID || undefined },
    configuration: { blocking: !c.NoWait, pushNotificationConfig: c.Webhook ? { url: c.Webhook, token: c.WebhookToken } : undefined },
  };
  const task = { id: c.TaskID };
  if (c.Op === 'send') yield client.sendMessage(send, options);
  if (c.Op === 'get') yield client.getTask(task, options);
  if (c.Op === 'cancel') yield client.cancelTask(task, options);
  if (c.Op === 'stream') yield* client.sendMessageStream(send, options);
  if (c.Op === 'subscribe') yield* client.resubscribeTask(task, options);
}
