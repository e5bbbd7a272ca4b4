// The loop of ../peer.py on the official Node driver, with the same arguments and no retries.
import http from "node:http";
import { MongoClient, Timestamp } from "mongodb";

const [uri, database, url, seconds, increment, atOnce] = process.argv.slice(2);
console.error("started");
const orders = new MongoClient(uri).db(database).collection("inbound");
// node:http with keep-alive takes less CPU than fetch.
const options = { method: "POST", agent: new http.Agent({ keepAlive: true }), headers: { "Content-Type": "application/json" } };

const post = (body) => new Promise((resolve, reject) => {
  http.request(url, options, (response) => response.resume().on("end", () => resolve(response.statusCode)))
    .on("error", reject).end(body);
});

async function send(order) {
  if (order?.paymentStatus !== "paid" || order.confirmationEmailSent) return;
  if (await post(JSON.stringify(order)) === 200) {
    await orders.updateOne({ _id: order._id }, { $set: { confirmationEmailSent: true } });
  }
}

const paid = { $or: [
  { operationType: { $in: ["insert", "replace"] }, "fullDocument.paymentStatus": "paid" },
  { "updateDescription.updatedFields.paymentStatus": "paid" },
] };
const startAtOperationTime = new Timestamp({ t: Number(seconds), i: Number(increment) });
let running = 0;
let wake = () => {};
for await (const event of orders.watch([{ $match: paid }], { fullDocument: "updateLookup", startAtOperationTime })) {
  if (running >= Number(atOnce)) await new Promise((resolve) => { wake = resolve; });
  running++;
  send(event.fullDocument).then(() => { running--; wake(); });
}
