// Drives a session with the official TypeScript client and prints the results: node drive.cjs TRANSPORT URL KEY
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { SSEClientTransport } = require("@modelcontextprotocol/sdk/client/sse.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const [transport, url, key] = process.argv.slice(2);
const options = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };
const transports = {
  streamable: () => new StreamableHTTPClientTransport(new URL(url), options),
  sse: () => new SSEClientTransport(new URL(url), options),
  "mcp-remote": () =>
    new StdioClientTransport({ command: "mcp-remote", args: [url, "--header", `Authorization: Bearer ${key}`] }),
};

async function main() {
  const client = new Client({ name: "drive", version: "1" });
  await client.connect(transports[transport]());
  await client.listTools();
  const results = [];
  async function call(name, args) {
    results.push(await client.callTool({ name, arguments: args }));
    return results.at(-1).content[0].text;
  }
  await call("appium_session_management", { action: "create", platform: "android" });
  const found = await call("appium_find_element", { strategy: "id", selector: "save" });
  await call("appium_gesture", { action: "tap", elementUUID: found.split("'")[1] });
  await call("appium_screenshot", {});
  await call("appium_session_management", { action: "delete" });
  await client.close();
  console.log(JSON.stringify(results));
}

main();
