export default function assess(order) {
  const due = order.items.reduce((sum, item) => sum + item.quantity * item.cents, 0);
  return { overcharged: order.charged_cents > due, cents: order.charged_cents - due };
}
