// A real OIDC provider on the port in argv. Its sign-in form takes the person's claims as JSON, and no password.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, clientSecret, ...redirectUris] = process.argv.slice(2);
const people = new Map();
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "gpustats", redirect_uris: redirectUris, client_secret: clientSecret },
    { client_id: "public", redirect_uris: redirectUris, token_endpoint_auth_method: "none" },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username", "groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  ttl: { IdToken: 60 },
  findAccount: (_, accountId) => ({ accountId, claims: () => people.get(accountId) }),
});

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="claims"><button>Continue</button></form>');
  }
  const claims = JSON.parse(new URLSearchParams(await text(request)).get("claims"));
  people.set(claims.sub, claims);
  const grant = new provider.Grant({ accountId: claims.sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: claims.sub }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const protocol = provider.callback();
createServer((request, response) => {
  (request.url.startsWith("/interaction/") ? signIn : protocol)(request, response);
}).listen(port, "127.0.0.1");
