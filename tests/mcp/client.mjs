// Sends one request for each line of input with an official TypeScript client.
import { createInterface } from "node:readline";

const { major, url, token, command } = JSON.parse(process.argv[2]);
const load = (...names) =>
  Promise.all(names.map((name) => import(`@modelcontextprotocol/${name}`)));
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await (major === 2
    ? load("client", "client/stdio")
    : load("sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"))),
);

const options = major === 2 ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), {
        requestInit: { headers: { Authorization: `Bearer ${token}` } },
      })
    : new StdioClientTransport({
        command: command[0],
        args: command.slice(1),
        env: { HANDRAIL_TOKEN: token },
      }),
);
for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  console.log(JSON.stringify(await (call ? client.callTool(call) : client.listTools())));
}
await client.close();
