// What the agents of both SDKs have in common.
import { setTimeout } from 'node:timers/promises';

export const card = {
  name: 'Echo',
  description: 'Repeats what it is told.',
  version: '1.0.0',
  capabilities: { streaming: true, pushNotifications: true },
  defaultInputModes: ['text/plain'],
  defaultOutputModes: ['text/plain'],
  skills: [{ id: 'echo', name: 'Echo', description: 'Repeats a message.', tags: ['test'] }],
};

// The behaviour that e2e/harness describes. `dialect` reads a request's text, and
// publishes events in one SDK's types.
export function executor(dialect) {
  const running = new Map();
  return {
    async execute(request, bus) {
      const text = dialect.text(request);
      const publish = dialect.publisher(request, bus);
      if (text === 'hello') {
        publish.message('echo: hello');
        return bus.finished();
      }
      const { promise: cancelled, resolve } = withResolvers();
      running.set(request.taskId, { request, resolve });
      publish.task();
      publish.status('working');
      if (text === 'wait') return cancelled;
      if (text === 'slow') await setTimeout(500);
      if (text === 'ask') {
        publish.status('input-required', 'Which one?');
      } else {
        publish.chunk('echo: ', false);
        publish.chunk(text, true);
        publish.status('completed');
      }
      bus.finished();
    },
    async cancelTask(id, bus) {
      const { request, resolve } = running.get(id);
      dialect.publisher(request, bus).status('canceled');
      bus.finished();
      resolve();
    },
  };
}

// Promise.withResolvers needs Node.js 22.
function withResolvers() {
  let resolve;
  return { promise: new Promise((r) => (resolve = r)), resolve };
}
