// An agent and a client of @a2a-js/sdk 1.3.
import { randomUUID } from 'node:crypto';
import express from 'express';
import { AgentCard, Message, SendMessageRequest, StreamResponse, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from 'a2a-v1';
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from 'a2a-v1/client';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from 'a2a-v1/server';
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from 'a2a-v1/server/express';
import { card, executor } from './script.js';

const message = (role, text) => ({ messageId: randomUUID(), role, parts: [{ text }] });
const taskState = (state) => 'TASK_STATE_' + state.toUpperCase().replace('-', '_');

const dialect = {
  text: (request) => String(request.userMessage.parts[0].content.value),
  publisher: ({ taskId, contextId, task, userMessage }, bus) => ({
    message: (text) => bus.publish(AgentEvent.message(Message.fromJSON({ ...message('ROLE_AGENT', text), contextId }))),
    task: () =>
      bus.publish(AgentEvent.task(task ?? { ...Task.fromJSON({ id: taskId, contextId, status: { state: taskState('submitted') } }), history: [userMessage] })),
    status: (state, text) =>
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state: taskState(state), message: text && message('ROLE_AGENT', text) } }))),
    chunk: (text, last) =>
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, append: last, lastChunk: last, artifact: { artifactId: 'a1', parts: [{ text }] } }))),
  }),
};

export function agent(url, compat) {
  const supportedInterfaces = (compat ? ['1.0', '0.3'] : ['1.0']).flatMap((protocolVersion) => [
    { url: `${url}/rpc`, protocolBinding: 'JSONRPC', protocolVersion },
    { url: `${url}/rest`, protocolBinding: 'HTTP+JSON', protocolVersion },
  ]);
  const requestHandler = new DefaultRequestHandler(AgentCard.fromJSON({ ...card, supportedInterfaces }), new InMemoryTaskStore(), executor(dialect));
  const legacyCompat = { enabled: compat };
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat };
  return express()
    .use('/.well-known/agent-card.json', agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }))
    .use('/rpc', jsonRpcHandler(options))
    .use('/rest', restHandler(options));
}

export async function* call(url, c, options) {
  const compat = { legacyCompat: { enabled: c.SDK === 'js1compat' } };
  const Transport = c.Binding === 'JSONRPC' ? JsonRpcTransportFactory : RestTransportFactory;
  const client = await new ClientFactory({ transports: [new Transport(compat)], cardResolver: new DefaultAgentCardResolver(compat) }).createFromUrl(url);
  const send = SendMessageRequest.fromJSON({
    message: { ...message('ROLE_USER', c.Text), taskId: c.TaskID, contextId: c.ContextID },
    configuration: { returnImmediately: c.NoWait, taskPushNotificationConfig: c.Webhook ? { url: c.Webhook, token: c.WebhookToken } : undefined },
  });
  const task = { id: c.TaskID };
  if (c.Op === 'send') {
    const result = await client.sendMessage(send, options);
    yield ('messageId' in result ? Message : Task).toJSON(result);
  } else if (c.Op === 'get') {
    yield Task.toJSON(await client.getTask(task, options));
  } else if (c.Op === 'cancel') {
    yield Task.toJSON(await client.cancelTask(task, options));
  } else {
    const events = c.Op === 'stream' ? client.sendMessageStream(send, options) : client.resubscribeTask(task, options);
    for await (const event of events) yield StreamResponse.toJSON(event);
  }
}
