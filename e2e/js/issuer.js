// Runs oidc-provider as an issuer for e2e/issuers_test.go. It prints its URL,
// and exits when its standard input closes.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import Provider from 'oidc-provider';

const server = createServer().listen(0, '127.0.0.1');
await once(server, 'listening');
const url = `http://127.0.0.1:${server.address().port}`;

const client = (id) => ({
  client_id: id,
  client_secret: 'secret',
  grant_types: ['authorization_code', 'refresh_token', 'client_credentials'],
  redirect_uris: [`${url}/done`],
});
const provider = new Provider(url, {
  clients: ['portal', 'job', 'hopguard'].map(client),
  jwks: { keys: [generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' })] },
  pkce: { required: () => false },
  issueRefreshToken: () => true,
  features: {
    clientCredentials: { enabled: true },
    introspection: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => ({
        scope: 'plan pay',
        audience: resource,
        accessTokenFormat: resource.endsWith('/opaque') ? 'opaque' : 'jwt',
      }),
    },
  },
});

// In place of a form, the user in login_hint signs in and agrees to everything.
async function signIn(req, res) {
  const { params } = await provider.interactionDetails(req, res);
  const grant = new provider.Grant({ accountId: params.login_hint, clientId: params.client_id });
  grant.addOIDCScope('openid');
  grant.addResourceScope(params.resource, params.scope);
  await provider.interactionFinished(req, res, { login: { accountId: params.login_hint }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
server.on('request', (req, res) => (req.url.startsWith('/interaction/') ? signIn(req, res) : serve(req, res)));
process.stdin.on('end', () => process.exit()).resume();
console.log(url);
