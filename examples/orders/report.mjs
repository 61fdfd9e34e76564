// A tool that an agent might call: ranks customers by what they spent.
export default async function report({ totals }) {
  const ranked = Object.entries(totals).sort(([, a], [, b]) => b - a);
  return ranked.map(([customer, total]) => `${customer}: ${total.toFixed(2)}`);
}
